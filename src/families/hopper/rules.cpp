// The forward plan that the hopper family takes for a class of shape. The figures in the comments
// are from an H200. The reasons in strings are printed by `explain`.
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"

namespace attnjit::hopper {
namespace {

struct Rule {
  ForwardPlan plan;
  std::string_view reason;
};

int widest_dim(const Spec& spec) { return std::max(spec.head_dim, spec.v_head_dim); }

int narrowest_swizzle(const Spec& spec) {
  return std::max(spec.k_row_bytes(), spec.v_row_bytes()) <= 64 ? 64 : 128;
}

/// 128 KB in flight saturate the memory. More is a little slower.
ForwardPlan with_kv_stages(const Spec& spec, ForwardPlan plan) {
  const int scales = plan.sliced_k ? scale_stage_bytes(spec, plan) : 0;
  const int room =
      (shared_memory_bytes - shared_bytes(spec, plan)) / (stage_bytes(spec, plan) + scales);
  plan.kv_stages = std::min(room, std::clamp(128 * 1024 / stage_bytes(spec, plan), 2, 4));
  return plan;
}

Rule wide_head_rule(const Spec& spec, const Demands& demands, ShapeClass shape,
                    bool values_in_keys) {
  return {with_kv_stages(spec, {.warpgroups = 2,
                                .block_keys = is_short_of_registers(spec, demands) ? 32 : 64,
                                .q_stages = 1,
                                .split_kv = splits_kv(shape),
                                .wide_head = true,
                                .values_in_keys = values_in_keys}),
          "two warpgroups divide the output's columns, which are too many for one"};
}

/// It serves every shape, since a tile has at most 64 rows in any case. Tiles of 32 lose 2% where
/// TMA can bring the blocks.
Rule mla_rule(const Spec& spec, ShapeClass shape) {
  int rows = 4 * few_rows;
  if (shape == ShapeClass::some_rows && (spec.key_indices || spec.has_scaled_rows()))
    rows = 2 * few_rows;
  if (has_few_rows(shape)) rows = few_rows;
  return {{.warpgroups = 2,
           .block_keys = 64,
           .kv_stages = 3,
           .split_kv = true,
           .wide_head = true,
           .values_in_keys = true,
           .mla = true,
           .mla_rows = rows},
          "one warpgroup holds Q in registers and makes P, and two divide the output's columns"};
}

Rule decode_rule(const Spec& spec, const Demands& demands) {
  // Blocks of 64 keys in place of 128 gain a tenth at 512 keys, but lose from 2k on.
  const int keys =
      (widest_dim(spec) <= 128 ? 128 : 64) / (is_short_of_registers(spec, demands) ? 2 : 1);
  return {with_kv_stages(spec, {.warpgroups = 1,
                                .block_keys = keys,
                                .q_stages = spec.head_dim <= 192 ? 2 : 1,
                                .split_kv = true}),
          split_kv_reason};
}

ForwardPlan ping_pong_plan(int warpgroups, int block_keys, int q_stages, int kv_stages) {
  return {warpgroups, block_keys, q_stages, kv_stages, /*ping_pong=*/true};
}

/// Even with blocks of half the size, this is about a tenth faster than two warpgroups.
Rule three_warpgroup_rule(const Spec& spec, const Demands& demands) {
  const bool lean = has_plain_schedule(demands) && demands.row_terms == 0;
  int keys = 64;
  if (lean && widest_dim(spec) <= 96) keys = widest_dim(spec) <= 64 ? 128 : 96;
  return {ping_pong_plan(3, keys, 2, keys == 64 ? 4 : 2),
          "a third warpgroup hides softmax, and leaves the registers for blocks of this size"};
}

/// Among small cells, blocks have 64 keys. Each warpgroup then sees only some of them, and the deep
/// ring lets it run on while the others are busy.
Rule block_mask_rule(const Spec& spec, const Demands& demands, bool small_cells) {
  const bool narrow_heads = widest_dim(spec) <= 64;
  const bool lean = spec.layout == Layout::dense && !demands.windowed && demands.row_terms == 0 &&
                    !demands.loads_bands;
  const int keys = narrow_heads && lean && !small_cells ? 128 : 64;
  return {ping_pong_plan(3, keys, 2, narrow_heads && keys == 64 ? 8 : 4),
          "a third warpgroup hides softmax, and each takes only the blocks that its own rows see"};
}

/// The exponentials bound narrow heads, and this many warps keep that unit busy.
Rule four_warpgroup_rule(bool split_kv) {
  ForwardPlan plan = ping_pong_plan(4, 64, 2, 4);
  plan.split_kv = split_kv;
  return {plan, "narrow heads leave the registers for a fourth warpgroup, which hides softmax"};
}

Rule prefill_rule(const Spec& spec, const Demands& demands, ShapeClass shape) {
  if ((shape == ShapeClass::tall || shape == ShapeClass::tall_split) &&
      fits_four_warpgroups(spec, demands))
    return four_warpgroup_rule(shape == ShapeClass::tall_split);
  const bool narrow = shape == ShapeClass::narrow && (demands.windowed || demands.block_list);
  if ((narrow || shape == ShapeClass::large) && fits_three_warpgroups(spec, demands))
    return demands.block_list ? block_mask_rule(spec, demands, narrow)
                              : three_warpgroup_rule(spec, demands);
  const bool narrow_heads = widest_dim(spec) <= 128;
  if (is_short_of_registers(spec, demands)) {
    return {narrow_heads ? ping_pong_plan(2, 64, 2, 4) : ping_pong_plan(2, 32, 1, 4),
            "smaller blocks leave registers for the call's features"};
  }
  if (narrow_heads && narrow)
    return {ping_pong_plan(2, 64, 2, 4),
            "smaller blocks waste less at the edges of a narrow window or of small cells"};
  // Blocks of 144 to 176 keys are no faster than these.
  if (narrow_heads) return {ping_pong_plan(2, 128, 2, 2), "taller tiles do not suit this call"};
  if (spec.head_dim <= 192 && spec.v_head_dim <= 128)
    return {ping_pong_plan(2, 128, 1, 2), "128 keys a block leave room for only one Q"};
  return {ping_pong_plan(2, 64, 1, 2), "wide heads leave room for only 64 keys a block"};
}

/// For K and V that wgmma reads as TMA leaves them.
Rule direct_rule(const Spec& spec, const Demands& demands, ShapeClass shape, bool values_in_keys) {
  if (demands.wide_head) return wide_head_rule(spec, demands, shape, values_in_keys);
  return splits_kv(shape) ? decode_rule(spec, demands) : prefill_rule(spec, demands, shape);
}

/// A block holds about 32 KB. Smaller ones leave the warps too little to do between their waits,
/// and larger ones delay the first product.
Rule sliced_k_rule(const Spec& spec, const Demands& demands) {
  const int row_bytes = std::max(spec.k_row_bytes(), spec.v_row_bytes());
  const bool takes_long_blocks =
      row_bytes <= 64 && demands.one_band && !is_short_of_registers(spec, demands);
  const int keys = row_bytes <= 128 ? 128 : 64;
  // Widening bounds NVFP4, and a second warpgroup makes it up to a fifth faster.
  const bool doubled = spec.kv_format == KvFormat::nvfp4 && widest_dim(spec) > 64;
  ForwardPlan plan = with_kv_stages(spec, {.warpgroups = doubled ? 2 : 1,
                                           .block_keys = takes_long_blocks ? 256 : keys,
                                           .q_stages = 2,
                                           .split_kv = true,
                                           .sliced_k = true,
                                           .kv_swizzle = narrowest_swizzle(spec)});
  // Scales pass through the L1 cache, which has only what shared memory leaves.
  if (spec.has_scaled_rows()) plan.kv_stages = std::min(plan.kv_stages, 3);
  return {plan, "so few rows let each warp take keys of its own, with narrow products"};
}

/// TMA takes as long over a row of 64 bytes as over one of 128.
Rule paired_heads_rule(const Spec& spec, const Demands& demands) {
  if (spec.kv_format == KvFormat::nvfp4) {
    Spec joined = spec;
    joined.head_dim = joined.v_head_dim = 128;
    ForwardPlan plan = sliced_k_rule(joined, demands).plan;
    plan.paired_heads = true;
    return {plan,
            "two KV heads load as one of twice the size, and so few rows let one tile take both"};
  }
  return {{.warpgroups = 1,
           .block_keys = 128,
           .q_stages = 2,
           .kv_stages = 4,
           .split_kv = true,
           .sliced_k = true,
           .paired_heads = true},
          "two KV heads fill a cache line, and so few rows let one tile take both"};
}

/// With a narrow O the warpgroups hide their own softmax, and need no ping-pong.
Rule transposed_first_rule(const Spec& spec) {
  ForwardPlan plan = ping_pong_plan(2, device::transposed_v_keys, 1, 4);
  plan.ping_pong = spec.v_head_dim > 128;
  plan.two_level = plan.transposed_first = true;
  while (shared_bytes(spec, plan) > shared_memory_bytes) --plan.kv_stages;
  return {plan,
          "so many queries see each key that V is transposed beforehand, and the products overlap"};
}

/// Softmax bounds this loop, and a third warpgroup gains it nothing.
Rule two_level_rule(const Spec& spec, const Demands& demands, ShapeClass shape) {
  const bool long_blocks =
      shape == ShapeClass::large && widest_dim(spec) <= 128 && !demands.holds_state;
  const int keys = is_short_of_registers(spec, demands) ? 64 : 128;
  ForwardPlan plan = ping_pong_plan(2, long_blocks ? 256 : keys, 2, 2);
  plan.two_level = true;
  // A warpgroup of converters is faster, but only the plainest kernels can spare it the registers.
  plan.converter_warpgroup = has_plain_schedule(demands) && (long_blocks || spec.v_head_dim > 192);
  return {plan, long_blocks
                    ? "long blocks halve the cost of two-level accumulation"
                    : "two-level accumulation adds each block's FP8 product to the output in fp32"};
}

/// A warpgroup widens 8-bit K and V to what the 16-bit loops read.
Rule widening_rule(const Spec& spec, const Demands& demands, ShapeClass shape,
                   bool values_in_keys) {
  Rule rule = direct_rule(spec, demands, shape, values_in_keys);
  ForwardPlan& plan = rule.plan;
  plan.converter_warpgroup = true;
  if (plan.wide_head) plan.block_keys = 32;
  if (plan.wide_head || plan.split_kv) plan.kv_stages = 2;
  return rule;
}

/// The kernel has the plan of its 16-bit twin, since it spends nothing on converters.
Rule widened_first_rule(const Spec& spec, ShapeClass shape) {
  Spec wide = spec;
  wide.kv_format = KvFormat::plain;
  wide.set_k_dtype(spec.dtype);
  const bool large = shape == ShapeClass::widened_large;
  ForwardPlan plan =
      prefill_rule(wide, Demands::of(wide), large ? ShapeClass::large : ShapeClass::plain).plan;
  plan.widened_first = true;
  return {plan, "so many queries see each key that 8-bit K and V are widened once, beforehand"};
}

/// A staged bias needs no registers, so the tiles are those of the same call without one, as far as
/// shared memory holds them. A third warpgroup gains only where it holds 128 keys a block for that
/// too.
Rule staged_bias_rule(const Spec& spec, ShapeClass shape) {
  Spec unbiased = spec;
  unbiased.bias.reset();
  const Demands demands = Demands::of(unbiased);
  const bool would_spill = demands.holds_state || (spec.softcap && spec.sinks);
  const bool large = shape == ShapeClass::staged_large && widest_dim(spec) <= 64 &&
                     spec.bias != DType::fp32 && has_plain_schedule(demands) && !would_spill;
  ForwardPlan plan =
      prefill_rule(unbiased, demands, large ? ShapeClass::large : ShapeClass::plain).plan;
  plan.stages_bias = true;
  plan.kv_stages = 3;
  const auto fits = [&] { return shared_bytes(spec, plan) <= shared_memory_bytes; };
  if (!fits()) plan.kv_stages = 2;
  if (!fits()) plan.q_stages = 1;
  if (!fits()) plan.block_keys /= 2;
  return {plan, "TMA brings each block's bias into shared memory, together with its K"};
}

/// The tiles are those of the same call without its mask.
Rule scanned_keys_rule(const Spec& spec, ShapeClass shape) {
  const Spec unmasked = without_bool_mask(spec);
  ShapeClass tiles = ShapeClass::plain;
  if (shape == ShapeClass::scanned_large) tiles = ShapeClass::large;
  if (shape == ShapeClass::scanned_tall) tiles = ShapeClass::tall;
  ForwardPlan plan = prefill_rule(unmasked, Demands::of(unmasked), tiles).plan;
  plan.scans_keys = true;
  return {plan, "the mask is of few keys alone, so each tile reads it and needs no block mask"};
}

/// The raw stages take the room that is left. The rest of the plan gives way for the first of them.
Rule with_raw_stages(const Spec& spec, Rule rule) {
  ForwardPlan& plan = rule.plan;
  plan.raw_stages = 1;
  if (spec.has_scaled_rows()) plan.kv_swizzle = narrowest_swizzle(spec);
  const auto fits = [&] { return shared_bytes(spec, plan) <= shared_memory_bytes; };
  if (!fits()) plan.q_stages = 1;
  while (!fits() && plan.kv_stages > 2) --plan.kv_stages;
  while (!fits() && plan.block_keys > 32) plan.block_keys /= 2;
  if (!fits()) plan.kv_stages = 1;
  // The short tiles of a serving batch are bound by memory, and want a second block in flight.
  const bool serves_batches = spec.layout != Layout::dense && !plan.split_kv && !plan.two_level;
  if (serves_batches &&
      shared_bytes(spec, plan) + raw_stage_bytes(spec, plan) > shared_memory_bytes)
    plan.q_stages = 1;
  const int room = (shared_memory_bytes - shared_bytes(spec, plan)) / raw_stage_bytes(spec, plan);
  const int most_in_prefill = serves_batches ? 4 : 2;
  plan.raw_stages = std::min(1 + room, plan.split_kv ? 8 : most_in_prefill);
  return rule;
}

Rule choose_rule(const Spec& spec, const Demands& demands, ShapeClass shape, bool values_in_keys) {
  if (shape == ShapeClass::paired_heads && can_pair_heads(spec, demands))
    return paired_heads_rule(spec, demands);
  if (has_few_rows(shape) && !demands.wide_head) return sliced_k_rule(spec, demands);
  if (is_staged(shape) && can_stage_bias(spec)) return staged_bias_rule(spec, shape);
  if (is_scanned(shape) && can_scan_keys(spec)) return scanned_keys_rule(spec, shape);
  // K can serve as V only once it has 16 bits.
  values_in_keys = values_in_keys && is_float(spec.dtype);
  if (is_float(spec.v_dtype())) return direct_rule(spec, demands, shape, values_in_keys);
  if (is_widened(shape) && can_widen_first(spec, demands)) return widened_first_rule(spec, shape);
  if (shape == ShapeClass::transposed && can_transpose_first(spec, demands))
    return transposed_first_rule(spec);
  return with_raw_stages(spec, has_fp8_p(spec, demands) && !splits_kv(shape)
                                   ? two_level_rule(spec, demands, shape)
                                   : widening_rule(spec, demands, shape, values_in_keys));
}

}  // namespace

Pick HopperFamily::forward(const Spec& given, Platform platform, ShapeClass shape,
                           bool values_in_keys) const {
  const bool invariant = shape == ShapeClass::invariant;
  const bool mla = values_in_keys && !invariant && suits_mla_loop(given, Demands::of(given));
  const Spec spec = invariant || (mla && !given.key_indices) ? planned_spec(given) : given;
  const Demands demands = Demands::of(spec);
  const Rule rule = mla ? mla_rule(spec, shape) : choose_rule(spec, demands, shape, values_in_keys);
  Pick pick{forward_traits(spec, demands_of(spec, rule.plan), platform.target, rule.plan),
            rule.reason};
  pick.traits.batch_invariant = invariant;
  return pick;
}

/// Its consumers have the registers for few features, and its producer only for a plain schedule.
std::optional<Pick> HopperFamily::one_block_forward(const Spec& spec, Platform platform,
                                                    int keys) const {
  const Demands demands = Demands::of(without_bool_mask(spec));
  if (widest_dim(spec) > 128 || !is_float(spec.k_dtype()) || !is_float(spec.v_dtype()) ||
      element_bytes(spec.out_dtype()) != 2 || !has_plain_schedule(demands) || demands.holds_state ||
      demands.random_bits || demands.loads_bands)
    return std::nullopt;
  const int stages = widest_dim(spec) <= 64 ? 2 : 1;
  const ForwardPlan plan{.warpgroups = 2,
                         .block_keys = keys,
                         .q_stages = stages,
                         .kv_stages = stages,
                         .one_block = true};
  return Pick{forward_traits(spec, demands, platform.target, plan),
              "one block has all the keys, so two CTAs share an SM to hide their softmax"};
}

}  // namespace attnjit::hopper
