#include "families/hopper/budget.hpp"

#include "core/maths.hpp"
#include "families/shapes.hpp"

namespace attnjit::hopper {
namespace {

using device::ceil_div;

constexpr int warpgroup_rows = 64;
constexpr int warpgroup_columns = 256;  // The most that one wgmma has, and that its registers hold.
constexpr int barrier_and_queue_bytes = 1024;

/// Rows in shared memory are whole chunks, as wide as the swizzle.
int row_bytes(int columns, DType dtype, int swizzle = 128) {
  return device::round_up(columns * element_bytes(dtype), swizzle);
}

/// Each warp's O and its totals, and a unit for each row of Q.
int slice_exchange_bytes(const Spec& spec, const ForwardPlan& plan) {
  const int row_floats = device::round_up(spec.v_head_dim, 16) + 8 + 4;
  return 4 * few_rows * (4 * plan.warpgroups * row_floats + 1);
}

int tile_rows(const ForwardPlan& plan) {
  if (plan.sliced_k) return few_rows;
  if (plan.mla) return plan.mla_rows;
  return (plan.wide_head ? 1 : plan.warpgroups) * warpgroup_rows;
}

int tile_columns(const Spec& spec, const ForwardPlan& plan) {
  // The second warpgroup's columns must start a chunk.
  if (plan.wide_head) return ceil_div(spec.v_head_dim, 128) * 64;
  if (plan.one_block) return std::min(spec.v_head_dim, 64);
  if (!plan.two_level || plan.transposed_first) return spec.v_head_dim;
  const int slices = ceil_div(spec.v_head_dim, 64);
  return ceil_div(spec.v_head_dim, 8 * slices) * 8;
}

/// As many as there are registers for, beside S, P and O.
int mask_loads(const Spec& spec, const Demands& demands, const ForwardPlan& plan) {
  if (plan.one_block) return 2;
  const int taken = plan.block_keys * 3 / 4 + std::min(spec.v_head_dim, warpgroup_columns) / 2;
  if (taken > 160) return demands.mask_code ? 1 : 2;
  return demands.element_masks > 1 || demands.row_terms > 0 ? 2 : 8;
}

/// Whether a warpgroup passes over the blocks that only the tile's later rows see, or none of its
/// own.
bool skips_blocks(const Spec& spec, const Demands& demands, const ForwardPlan& plan) {
  const bool reaches_unevenly = spec.layout != Layout::dense || (spec.mask == MaskKind::causal &&
                                                                 plan.block_keys < tile_rows(plan));
  return demands.one_band && !plan.one_block && !plan.wide_head && !plan.two_level &&
         !plan.split_kv && (plan.warpgroups >= 3 || (plan.warpgroups == 2 && reaches_unevenly));
}

/// Whether two consumers would spill with fewer than 232 registers. A second accumulator beside a
/// wide O takes that many, and so does an 8-bit output of 128 columns beside leading keys.
bool needs_largest_share(const Spec& spec, const Demands& demands, const ForwardPlan& plan) {
  if (plan.two_level) return spec.v_head_dim > 128;
  return plan.raw_stages == 0 && demands.two_intervals && is_quantised(spec.out_dtype()) &&
         spec.v_head_dim >= 128;
}

}  // namespace

Operands Operands::of(const Spec& spec, const ForwardPlan& plan) {
  if (plan.widened_first) return {spec.dtype, spec.dtype, false, false};
  if (plan.transposed_first) return {spec.dtype, DType::fp8_e4m3, false, false};
  // A code times its scale may lie anywhere in the range of Q's dtype.
  if (spec.has_scaled_rows() && !plan.sliced_k)
    return {spec.dtype, spec.dtype, true, !plan.values_in_keys};
  // fp16 holds every 8-bit number, and is the cheapest to make of one.
  const DType v = spec.v_dtype();
  const bool widens_keys = spec.k_dtype() != spec.dtype;
  const DType widened_v = is_float(v) ? v : DType::fp16;
  return {.qk = widens_keys ? DType::fp16 : spec.dtype,
          .pv = plan.two_level ? DType::fp8_e4m3 : widened_v,
          .converts_keys = widens_keys && !plan.sliced_k,
          .converts_values = is_quantised(v) && !plan.values_in_keys && !plan.sliced_k};
}

/// The warpgroups divide what the CTA starts with: 3 x 168, 4 x 128 or 5 x 96 registers a thread,
/// or 3 x 80 where two CTAs share an SM.
Registers Registers::of(const Spec& spec, const ForwardPlan& plan) {
  const Demands demands = demands_of(spec, plan);
  if (plan.one_block) return {.consumer = 104, .producer = 32};
  if (plan.mla && plan.mla_rows < warpgroup_rows) return {.consumer = 232, .follower = 136};
  if (plan.mla) return {.consumer = 184, .follower = 160};
  const bool lean_producer = has_plain_schedule(demands);
  if (plan.converter_warpgroup) {
    // With no V to load, the producer can spare the converters what MLA's long rows need.
    if (plan.values_in_keys && !demands.windowed && !demands.key_lists)
      return {.consumer = 208, .follower = 208, .producer = 48, .converter = 48};
    if (plan.wide_head) return {.consumer = 208, .follower = 208, .producer = 56, .converter = 40};
    if (plan.warpgroups == 1) return {.consumer = 240, .producer = 96, .converter = 88};
    if (plan.two_level) return {.consumer = 224, .producer = 40, .converter = 24};
    // The widest O spills with fewer, and any dense call's producer can spare them.
    const bool favours_wide_o = spec.v_head_dim > 192 && is_float(spec.dtype) &&
                                spec.layout == Layout::dense && !demands.key_lists;
    if (lean_producer || favours_wide_o) return {.consumer = 216, .producer = 40, .converter = 40};
    return {.consumer = 208, .producer = 56, .converter = 40};
  }
  if (plan.wide_head) return {.consumer = 232, .follower = 216, .producer = 56};
  // Only a wide O needs ping-pong there, and these registers.
  if (plan.transposed_first && plan.ping_pong) return {.consumer = 240, .producer = 24};
  if (plan.warpgroups == 4) return {.consumer = 112, .producer = 32};
  if (plan.warpgroups == 3 && (lean_producer || plan.block_keys > 64))
    return {.consumer = 160, .producer = 32};
  if (plan.warpgroups == 3) return {.consumer = 152, .producer = 56};
  if (needs_largest_share(spec, demands, plan) || (lean_producer && plan.raw_stages == 0))
    return {.consumer = 232, .producer = 40};
  return {.consumer = 224, .producer = 56};
}

bool can_go_unplanned(const Traits& traits) {
  if (!traits.is_planned()) return false;
  const auto& plan = std::get<ForwardPlan>(traits.plan);
  // The others have tiles of uneven cost, or no registers to spare in the producer.
  return !traits.batch_invariant && !traits.spec.is_sparse() && !traits.spec.key_indices &&
         !plan.mla && Registers::of(traits.spec, plan).producer >= 56;
}

bool is_short_of_registers(const Spec& spec, const Demands& demands) {
  if (demands.loads_per_score || demands.row_terms > 1) return true;
  // Descales and converters take the registers that the rarer masks need.
  return is_quantised(spec.k_dtype()) &&
         (demands.two_intervals || demands.element_masks > 0 || demands.row_terms > 0);
}

bool fits_three_warpgroups(const Spec& spec, const Demands& demands) {
  return std::max(spec.head_dim, spec.v_head_dim) <= 128 && !is_short_of_registers(spec, demands) &&
         !is_quantised(spec.k_dtype()) && !demands.two_intervals && !spec.tree_mask &&
         !demands.random_bits && (has_plain_schedule(demands) || spec.mods.score.empty());
}

bool fits_four_warpgroups(const Spec& spec, const Demands& demands) {
  return std::max(spec.head_dim, spec.v_head_dim) <= 64 && fits_three_warpgroups(spec, demands) &&
         has_plain_schedule(demands) && !demands.holds_state && !demands.loads_bands &&
         is_float(spec.v_dtype());
}

bool has_fp8_p(const Spec& spec, const Demands& demands) {
  // A wide O leaves registers for a second accumulator only in the plainest kernels, and only where
  // its columns make whole slices.
  const int columns = spec.v_head_dim;
  const bool has_registers =
      columns <= 128 ||
      (!demands.holds_state && has_plain_schedule(demands) && (columns <= 192 || columns == 256));
  return is_quantised(spec.dtype) && is_fp8(spec.v_dtype()) && !demands.wide_head && has_registers;
}

bool can_transpose_first(const Spec& spec, const Demands& demands) {
  // The sums of P come from P V, so dropout cannot go between them, and no lane knows its max.
  return has_fp8_p(spec, demands) && spec.layout != Layout::paged && demands.one_band &&
         !demands.random_bits && !spec.max_scores && !demands.loads_bands && !demands.user_code &&
         !demands.loads_per_score && demands.row_terms == 0;
}

bool can_widen_first(const Spec& spec, const Demands& demands) {
  // Only one band says how many queries see a key. The copy takes the sign of K's descale by head.
  return is_float(spec.dtype) && is_quantised(spec.k_dtype()) && demands.one_band &&
         !demands.wide_head && !spec.block_descales;
}

bool can_pair_heads(const Spec& spec, const Demands& demands) {
  return spec.head_dim == 64 && spec.v_head_dim == 64 && is_quantised(spec.k_dtype()) &&
         is_quantised(spec.v_dtype()) && !demands.block_list && !demands.key_lists &&
         !spec.block_descales;
}

bool suits_mla_loop(const Spec& spec, const Demands& demands) {
  // Q takes nearly all of one warpgroup's registers, which leaves none for features.
  return (spec.head_dim == 576 || spec.head_dim == 512) && spec.v_head_dim == 512 &&
         (is_float(spec.k_dtype()) || spec.row_format().is_mla()) && demands.one_band &&
         !demands.holds_state && !demands.random_bits;
}

bool can_stage_bias(const Spec& spec) {
  // Beside wider heads, shared memory has room for two blocks of a 16-bit bias at most.
  const int widest = spec.bias == DType::fp32 ? 128 : 256;
  return spec.bias && std::max(spec.head_dim, spec.v_head_dim) <= widest &&
         is_float(spec.k_dtype()) && is_float(spec.v_dtype()) && spec.layout != Layout::paged;
}

bool can_scan_keys(const Spec& spec) {
  const Demands demands = Demands::of(without_bool_mask(spec));
  const bool would_spill = demands.holds_state || (demands.random_bits && spec.v_head_dim > 128);
  return spec.bool_mask && has_plain_schedule(demands) && !would_spill && !demands.loads_bands &&
         !demands.wide_head && is_float(spec.k_dtype()) && is_float(spec.v_dtype());
}

bool fetches_bias(const Spec& spec, const ForwardPlan& plan) {
  const Demands demands = Demands::of(spec);
  const bool has_registers = plan.warpgroups == 2 &&
                             plan.block_keys <= (spec.v_head_dim <= 128 ? 64 : 32) &&
                             !demands.user_code && !demands.random_bits &&
                             (spec.v_head_dim <= 128 || demands.row_terms == 0);
  // Only within one band does a block tell which is the next.
  return can_stage_bias(spec) && spec.bias != DType::fp32 && !plan.stages_bias && !plan.split_kv &&
         demands.one_band && !demands.key_lists && has_registers;
}

int stage_bytes(const Spec& spec, const ForwardPlan& plan) {
  if (plan.sliced_k) {
    return plan.block_keys * (device::round_up(spec.k_row_bytes(), plan.kv_swizzle) +
                              device::round_up(spec.v_row_bytes(), plan.kv_swizzle));
  }
  const Operands used = Operands::of(spec, plan);
  const int transposed_rows = plan.transposed_first ? spec.v_head_dim + device::sum_rows
                                                    : device::round_up(spec.v_head_dim, 64);
  const int values = plan.two_level ? transposed_rows * row_bytes(plan.block_keys, used.pv)
                                    : plan.block_keys * row_bytes(spec.v_head_dim, used.pv);
  const int bias =
      plan.stages_bias && spec.bias ? tile_rows(plan) * row_bytes(plan.block_keys, *spec.bias) : 0;
  return plan.block_keys * row_bytes(spec.head_dim, used.qk) + (plan.values_in_keys ? 0 : values) +
         bias;
}

int raw_stage_bytes(const Spec& spec, const ForwardPlan& plan) {
  const Operands used = Operands::of(spec, plan);
  return plan.block_keys *
             ((used.converts_keys ? device::round_up(spec.k_row_bytes(), plan.kv_swizzle) : 0) +
              (used.converts_values ? device::round_up(spec.v_row_bytes(), plan.kv_swizzle) : 0)) +
         scale_stage_bytes(spec, plan);
}

int scale_stage_bytes(const Spec& spec, const ForwardPlan& plan) {
  if (!spec.has_scaled_rows() || plan.widened_first) return 0;
  const auto bytes = [&](int columns) {
    return device::round_up(spec.row_format().scale_bytes(columns), 4);
  };
  const int of_key = bytes(spec.head_dim) + (plan.values_in_keys ? 0 : bytes(spec.v_head_dim));
  return device::round_up(plan.block_keys * (plan.paired_heads ? 2 : 1) * of_key, 1024);
}

int shared_bytes(const Spec& spec, const ForwardPlan& plan) {
  if (plan.mla) return shared_memory_bytes;
  // The leader of a wide head hands its follower P in 16 bits, and two factors for each thread.
  const int handover_bytes =
      plan.wide_head ? 2 * warpgroup_rows * plan.block_keys + 8 * warpgroup_threads : 0;
  const int sliced_k_bytes = plan.sliced_k
                                 ? device::round_up(slice_exchange_bytes(spec, plan), 1024) +
                                       plan.kv_stages * scale_stage_bytes(spec, plan)
                                 : 0;
  // A wide O is folded in bf16.
  const int folded_bytes = plan.transposed_first
                               ? tile_rows(plan) * spec.v_head_dim * (spec.v_head_dim > 128 ? 2 : 4)
                               : 0;
  // One share holds the barriers of ten stages. Beside scales, a second would cost a raw stage.
  const bool has_second_share =
      spec.has_scaled_rows() ? plan.kv_stages + plan.raw_stages > 10 : plan.raw_stages > 0;
  const int staged_out_bytes = plan.one_block ? tile_rows(plan) * 128 : 0;
  return folded_bytes + staged_out_bytes +
         plan.q_stages * tile_rows(plan) * row_bytes(spec.head_dim, spec.dtype) +
         plan.kv_stages * stage_bytes(spec, plan) + plan.raw_stages * raw_stage_bytes(spec, plan) +
         handover_bytes + sliced_k_bytes + (has_second_share ? 2 : 1) * barrier_and_queue_bytes;
}

Traits forward_traits(const Spec& spec, const Demands& demands, Target target,
                      const ForwardPlan& plan) {
  return {
      .spec = spec,
      .target = target,
      .tile_rows = tile_rows(plan),
      .tile_columns = tile_columns(spec, plan),
      .block_keys = plan.block_keys,
      .mask_loads = mask_loads(spec, demands, plan),
      .threads = (plan.warpgroups + (plan.converter_warpgroup ? 2 : 1)) * warpgroup_threads,
      .min_ctas_per_sm = plan.one_block ? 2 : 1,
      .shared_bytes = shared_bytes(spec, plan),
      .split_kv = plan.split_kv,
      .values_in_keys = plan.values_in_keys,
      .dynamic_schedule = demands.uneven_tiles && (spec.layout != Layout::dense || !plan.split_kv),
      .skips_blocks = skips_blocks(spec, demands, plan),
      .reads_mask_bits =
          demands.element_masks > 0 && !plan.split_kv && !plan.wide_head && !plan.two_level,
      .one_block = plan.one_block,
      .scans_keys = plan.scans_keys,
      .widened_first = plan.widened_first,
      .tile_kv_heads = plan.paired_heads ? 2 : 1,
      .output_threads = plan.warpgroups * warpgroup_threads,
      .subtotal_floats =
          subtotal_floats(plan.wide_head ? tile_columns(spec, plan) : spec.v_head_dim),
      .plan = plan};
}

}  // namespace attnjit::hopper
