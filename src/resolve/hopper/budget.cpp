#include "resolve/hopper/budget.hpp"

#include "core/maths.hpp"

namespace attnjit::hopper {
namespace {

using device::ceil_div;

constexpr int warpgroup_threads = 128;
constexpr int barrier_and_queue_bytes = 1024;

/// Rows in shared memory are whole chunks of 128 bytes.
int row_bytes(int columns, DType dtype) {
  return ceil_div(columns * element_bytes(dtype), 128) * 128;
}

Operands operands(const Spec& spec, const HopperPlan& plan) {
  // fp16 holds every 8-bit number, and is the cheapest to make of one.
  const DType v = spec.v_dtype();
  const bool widens_keys = spec.k_dtype() != spec.dtype;
  const DType wide_weights = is_float(v) ? v : DType::fp16;
  return {.scores = widens_keys ? DType::fp16 : spec.dtype,
          .weights = plan.folds ? DType::fp8_e4m3 : wide_weights,
          .converts_keys = widens_keys && !plan.slim,
          .converts_values = is_quantised(v) && !plan.values_in_keys && !plan.slim};
}

int tile_rows(const HopperPlan& plan) {
  if (plan.slim) return slim_rows;
  return (plan.wide ? 1 : plan.warpgroups) * warpgroup_rows;
}

int tile_columns(const Spec& spec, const HopperPlan& plan) {
  // The second warpgroup's columns must start a chunk.
  if (plan.wide) return ceil_div(spec.v_head_dim, 128) * 64;
  if (!plan.folds) return spec.v_head_dim;
  const int slices = ceil_div(spec.v_head_dim, 64);
  return ceil_div(spec.v_head_dim, 8 * slices) * 8;
}

/// Descales and converters take the registers that the rarer masks need.
bool is_crowded(const Spec& spec) {
  return is_quantised(spec.k_dtype()) &&
         (spec.mask == MaskKind::prefix || spec.has_element_mask() || spec.alibi || spec.tree_mask);
}

/// As many as there are registers for, beside the scores, the weights and the output.
int mask_loads(const Spec& spec, const HopperPlan& plan) {
  const int masks =
      (spec.bit_mask ? 1 : 0) + (spec.bool_mask ? 1 : 0) + (spec.mods.mask.empty() ? 0 : 1);
  const int taken = plan.block_keys * 3 / 4 + std::min(spec.v_head_dim, widest_plain) / 2;
  if (taken > 160) return spec.mods.mask.empty() ? 2 : 1;
  return masks > 1 || spec.alibi || spec.tree_mask ? 2 : 8;
}

/// The warpgroups divide what the block starts with: 3 x 168 or 4 x 128 registers a thread.
HopperRegisters divide_registers(const Spec& spec, const HopperPlan& plan) {
  if (plan.converter_warpgroup) {
    if (plan.wide) return {.consumer = 208, .follower = 184, .producer = 72, .converter = 48};
    if (plan.warpgroups == 1) return {.consumer = 240, .producer = 96, .converter = 88};
    if (plan.folds) return {.consumer = 224, .producer = 40, .converter = 24};
    if (has_plain_schedule(spec)) return {.consumer = 216, .producer = 40, .converter = 40};
    return {.consumer = 208, .producer = 56, .converter = 40};
  }
  if (plan.wide) return {.consumer = 240, .follower = 192, .producer = 72};
  if (plan.warpgroups == 3 && has_plain_schedule(spec)) return {.consumer = 160, .producer = 32};
  if (plan.warpgroups == 3) return {.consumer = 152, .producer = 56};
  if (has_plain_schedule(spec) && plan.raw_stages == 0) return {.consumer = 232, .producer = 40};
  return {.consumer = 224, .producer = 56};
}

}  // namespace

bool is_wide(const Spec& spec) { return std::max(spec.head_dim, spec.v_head_dim) > widest_plain; }

bool skips_blocks(const Traits& traits) {
  const Spec& spec = traits.spec;
  const HopperPlan& plan = traits.hopper;
  const bool has_one_band = spec.mask <= MaskKind::window && !spec.is_sparse() && !spec.tree_mask;
  const bool reaches_unevenly = spec.mask == MaskKind::causal && plan.block_keys < traits.tile_rows;
  return has_one_band && !plan.wide && !plan.folds &&
         (plan.warpgroups == 3 || (plan.warpgroups == 2 && reaches_unevenly));
}

bool has_plain_schedule(const Spec& spec) {
  return !draws_tiles(spec) && spec.mask <= MaskKind::causal;
}

bool is_bare(const Spec& spec) {
  return !spec.bias && !spec.alibi && !spec.tree_mask && !spec.is_sparse() && spec.mods.empty() &&
         !spec.block_descales && spec.mask < MaskKind::prefix;
}

bool is_short_of_registers(const Spec& spec) {
  const bool mod_has_tensors = std::ranges::any_of(
      spec.mods.inputs, [](const ModInputType& input) { return input.rank > 0; });
  return spec.bias || is_crowded(spec) || (spec.tree_mask && spec.alibi) ||
         (!spec.mods.score.empty() && mod_has_tensors);
}

bool can_be_tall(const Spec& spec) {
  return std::max(spec.head_dim, spec.v_head_dim) <= 128 && !is_short_of_registers(spec) &&
         !is_quantised(spec.k_dtype()) && spec.mask <= MaskKind::window && !spec.is_sparse() &&
         !spec.tree_mask && !spec.dropout && (has_plain_schedule(spec) || spec.mods.empty());
}

int stage_bytes(const Spec& spec, const HopperPlan& plan) {
  const Operands used = operands(spec, plan);
  if (plan.slim)
    return plan.block_keys *
           (row_bytes(spec.head_dim, spec.k_dtype()) + row_bytes(spec.v_head_dim, spec.v_dtype()));
  const int values =
      plan.folds ? ceil_div(spec.v_head_dim, 64) * 64 * row_bytes(plan.block_keys, used.weights)
                 : plan.block_keys * row_bytes(spec.v_head_dim, used.weights);
  return plan.block_keys * row_bytes(spec.head_dim, used.scores) +
         (plan.values_in_keys ? 0 : values);
}

int raw_stage_bytes(const Spec& spec, const HopperPlan& plan) {
  const Operands used = operands(spec, plan);
  return plan.block_keys *
         ((used.converts_keys ? row_bytes(spec.head_dim, spec.k_dtype()) : 0) +
          (used.converts_values ? row_bytes(spec.v_head_dim, spec.v_dtype()) : 0));
}

int shared_bytes(const Spec& spec, const HopperPlan& plan) {
  // 16-bit weights, and two factors for each thread.
  const int handover_bytes =
      plan.wide ? 2 * warpgroup_rows * plan.block_keys + 8 * warpgroup_threads : 0;
  const int exchange_bytes = plan.slim ? 2 * slim_rows * plan.block_keys + 1024 : 0;
  return plan.q_stages * tile_rows(plan) * row_bytes(spec.head_dim, spec.dtype) +
         plan.kv_stages * stage_bytes(spec, plan) + plan.raw_stages * raw_stage_bytes(spec, plan) +
         handover_bytes + exchange_bytes + (plan.raw_stages > 0 ? 2 : 1) * barrier_and_queue_bytes;
}

Traits traits(const Spec& spec, Target target, const HopperPlan& plan) {
  return {.spec = spec,
          .target = target,
          .family = Family::hopper,
          .tile_rows = tile_rows(plan),
          .tile_columns = tile_columns(spec, plan),
          .block_keys = plan.block_keys,
          .mask_loads = mask_loads(spec, plan),
          .threads = (plan.warpgroups + (plan.converter_warpgroup ? 2 : 1)) * warpgroup_threads,
          .shared_bytes = shared_bytes(spec, plan),
          .hopper = plan,
          .operands = operands(spec, plan),
          .registers = divide_registers(spec, plan)};
}

}  // namespace attnjit::hopper
