// The tiles that the hopper family takes for a call.
#include "resolve/hopper/budget.hpp"

namespace attnjit::hopper {
namespace {

/// 128 KB in flight saturate the memory. More is a little slower.
HopperPlan with_stages(const Spec& spec, HopperPlan plan) {
  const int room = (shared_memory_bytes - shared_bytes(spec, plan)) / stage_bytes(spec, plan);
  plan.kv_stages = std::min(room, std::clamp(128 * 1024 / stage_bytes(spec, plan), 2, 4));
  return plan;
}

Rule wide_rule(const Spec& spec, ShapeClass shape, bool values_in_keys) {
  return {with_stages(spec, {.warpgroups = 2,
                             .block_keys = is_short_of_registers(spec) ? 32 : 64,
                             .q_stages = 1,
                             .split = shape == ShapeClass::split,
                             .wide = true,
                             .values_in_keys = values_in_keys}),
          "two warpgroups divide the output's columns, which are too many for one"};
}

Rule split_rule(const Spec& spec) {
  const int keys = (std::max(spec.head_dim, spec.v_head_dim) <= 128 ? 128 : 64) /
                   (is_short_of_registers(spec) ? 2 : 1);
  return {with_stages(spec, {.warpgroups = 1,
                             .block_keys = keys,
                             .q_stages = spec.head_dim <= 192 ? 2 : 1,
                             .split = true}),
          "few queries are bound by memory, so their keys are split evenly over the GPU"};
}

Rule tall_rule(const Spec& spec) {
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  const bool lean = has_plain_schedule(spec) && !spec.alibi;
  int keys = 64;
  if (lean && widest <= 96) keys = widest <= 64 ? 128 : 96;
  return {{.warpgroups = 3,
           .block_keys = keys,
           .q_stages = 2,
           .kv_stages = keys == 64 ? 4 : 2,
           .take_turns = true},
          "a third warpgroup hides softmax, and leaves the registers for blocks of this size"};
}

/// Where nothing is converted.
Rule direct_rule(const Spec& spec, ShapeClass shape, bool values_in_keys) {
  if (is_wide(spec)) return wide_rule(spec, shape, values_in_keys);
  if (shape == ShapeClass::split) return split_rule(spec);
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  const bool few_registers = is_short_of_registers(spec);
  constexpr std::string_view for_features =
      "smaller blocks leave registers for the call's features";
  const bool narrow = shape == ShapeClass::narrow && spec.mask >= MaskKind::window;
  if ((narrow || shape == ShapeClass::large) && can_be_tall(spec)) return tall_rule(spec);
  if (widest <= 128 && (narrow || few_registers)) {
    return {{.warpgroups = 2, .block_keys = 64, .q_stages = 2, .kv_stages = 4, .take_turns = true},
            few_registers ? for_features : "smaller blocks waste less at a narrow window's edges"};
  }
  if (widest <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "taller tiles do not suit this call"};
  }
  if (few_registers) {
    return {{.warpgroups = 2, .block_keys = 32, .q_stages = 1, .kv_stages = 4, .take_turns = true},
            for_features};
  }
  if (spec.head_dim <= 192 && spec.v_head_dim <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 1, .kv_stages = 2, .take_turns = true},
            "128 keys a block leave room for only one Q"};
  }
  return {{.warpgroups = 2, .block_keys = 64, .q_stages = 1, .kv_stages = 2, .take_turns = true},
          "wide heads leave room for only 64 keys a block"};
}

Rule slim_rule(const Spec& spec) {
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  // A block leaves its slot as soon as it is in registers, so three full ones are enough.
  return {{.warpgroups = 1,
           .block_keys = widest <= 128 ? 128 : 64,
           .q_stages = 2,
           .kv_stages = widest <= 64 ? 4 : 3,
           .split = true,
           .slim = true},
          "so few rows let 8-bit K and V be widened in registers"};
}

Rule folding_rule(const Spec& spec, ShapeClass shape) {
  const bool long_blocks = shape == ShapeClass::large &&
                           std::max(spec.head_dim, spec.v_head_dim) <= 128 && is_bare(spec);
  const int keys = is_short_of_registers(spec) ? 64 : 128;
  // A warpgroup of converters is faster, but only the plainest kernels can spare it the registers.
  return {
      {.warpgroups = 2,
       .block_keys = long_blocks ? 256 : keys,
       .q_stages = 2,
       .kv_stages = 2,
       .take_turns = true,
       .folds = true,
       .converter_warpgroup = has_plain_schedule(spec) && (long_blocks || spec.v_head_dim > 192)},
      long_blocks ? "long blocks halve the folding of FP8 products into the output"
                  : "each block's FP8 product is folded into the output in fp32"};
}

Rule widening_rule(const Spec& spec, ShapeClass shape, bool values_in_keys) {
  Rule rule = direct_rule(spec, shape, values_in_keys);
  HopperPlan& plan = rule.plan;
  plan.converter_warpgroup = true;
  if (plan.wide) plan.block_keys = 32;
  if (plan.wide || plan.split) plan.kv_stages = 2;
  return rule;
}

/// The raw ring takes the room that is left. For its first slot, the rest gives way.
Rule with_raw_stages(const Spec& spec, Rule rule) {
  HopperPlan& plan = rule.plan;
  plan.raw_stages = 1;
  const auto fits = [&] { return shared_bytes(spec, plan) <= shared_memory_bytes; };
  if (!fits()) plan.q_stages = 1;
  while (!fits() && plan.kv_stages > 2) --plan.kv_stages;
  while (!fits() && plan.block_keys > 32) plan.block_keys /= 2;
  if (!fits()) plan.kv_stages = 1;
  const int room = (shared_memory_bytes - shared_bytes(spec, plan)) / raw_stage_bytes(spec, plan);
  plan.raw_stages = std::min(1 + room, plan.split ? 8 : 2);
  return rule;
}

}  // namespace

bool has_fp8_weights(const Spec& spec) {
  // A wide output leaves the registers to fold only in the plainest kernels, and in whole slices.
  const int columns = spec.v_head_dim;
  const bool has_registers = columns <= 128 || (is_bare(spec) && has_plain_schedule(spec) &&
                                                (columns <= 192 || columns == 256));
  return is_quantised(spec.dtype) && is_fp8(spec.v_dtype()) && !is_wide(spec) && has_registers;
}

Rule rule(const Spec& spec, ShapeClass shape, bool values_in_keys) {
  if (shape == ShapeClass::slim && is_quantised(spec.v_dtype()) && !is_wide(spec))
    return slim_rule(spec);
  if (shape == ShapeClass::slim) shape = ShapeClass::split;
  // K can serve as V only once it has 16 bits.
  values_in_keys = values_in_keys && is_float(spec.dtype);
  if (is_float(spec.v_dtype())) return direct_rule(spec, shape, values_in_keys);
  return with_raw_stages(spec, has_fp8_weights(spec) && shape != ShapeClass::split
                                   ? folding_rule(spec, shape)
                                   : widening_rule(spec, shape, values_in_keys));
}

}  // namespace attnjit::hopper
