#include "families/warp/budget.hpp"

#include <algorithm>

#include "core/maths.hpp"

namespace attnjit::warp {
namespace {

constexpr int tile_record_bytes = 160;  // A tile, and the schedule's state.

/// Both 16-bit floats hold every 8-bit number, and fp16 is the cheaper to make.
Operands choose_operands(const Spec& spec, const Hardware& hardware, const Plan& plan) {
  const DType qk = hardware.multiplies(spec.dtype) ? spec.dtype : DType::fp16;
  if (plan.values_in_keys || spec.has_scaled_rows()) return {qk, qk};
  return {qk, is_float(spec.v_dtype()) ? spec.v_dtype() : DType::fp16};
}

/// For addresses, the softmax, the schedule, and what the call's features hold or load.
int feature_registers(const Spec& spec, const Demands& demands, const Plan& plan, int scores) {
  // Pages must not move the places where keys are split, so a ragged kernel has the same plan.
  const bool pages = plan.split_kv && spec.layout != Layout::dense;
  return 56 + (pages ? 12 : 0) + (plan.split_kv ? 24 : 0) +
         plan.row_patches * demands.registers_per_patch +
         (demands.loads_per_score ? 16 + scores : 0);
}

/// What the compilers were seen to take for operands in flight, beyond Ampere's in 16 bits.
int operand_registers(const Hardware& hardware, const Plan& plan, DType qk, int queries) {
  // Each number is split in two, and each product has fresh sums.
  if (qk == DType::fp32) return 16 + 16 * plan.row_patches;
  // Hopper and Blackwell widen FP8 operands in registers.
  if (hardware.unit == MatrixUnit::ampere && is_fp8(qk)) return 32 + 2 * queries;
  if (hardware.unit == MatrixUnit::ampere) return qk == DType::int8 ? 16 : 0;
  if (hardware.is_cdna()) return is_fp8(qk) ? 32 : 16;
  if (hardware.unit == MatrixUnit::rdna3) return 56 + queries + 24 * (plan.row_patches - 1);
  if (hardware.unit == MatrixUnit::volta) return 40 + queries / 2 + 24 * (plan.row_patches - 1);
  return 24 + 32 * (plan.row_patches - 1);
}

}  // namespace

Budget Budget::of(const Spec& spec, const Demands& demands, const Hardware& hardware,
                  const Plan& plan) {
  const Operands used = choose_operands(spec, hardware, plan);
  const int own_columns =
      device::round_up(device::ceil_div(spec.v_head_dim, plan.column_warps), hardware.pv_columns());
  const int columns = own_columns * plan.column_warps;
  const int terms = device::round_up(spec.head_dim, hardware.qk_depth(used.qk));
  const int key_columns = plan.values_in_keys ? std::max(terms, columns) : terms;
  const int warp_rows = 16 * plan.row_patches;

  const int q =
      hardware.tile_bytes(plan.stages_queries ? plan.row_warps * warp_rows : 1, terms, used.qk);
  const int k = hardware.tile_bytes(plan.block_keys, key_columns, used.qk);
  const int v = plan.values_in_keys ? k : hardware.tile_bytes(plan.block_keys, columns, used.pv);

  const int lanes = hardware.lanes();
  const int repeats = hardware.repeats_operands() ? 2 : 1;
  const int scores = warp_rows * plan.block_keys / lanes;
  const int output = warp_rows * own_columns / lanes;
  const int queries =
      plan.holds_queries ? repeats * warp_rows * terms * element_bytes(used.qk) / 4 / lanes : 0;
  // Without cp.async, K and V pass through the same registers, one after the other.
  const auto copied = [&](DType stored, DType operand, int width) {
    if (plan.loose.k > 0) return 32;
    if (hardware.unit == MatrixUnit::ampere && stored == operand) return 0;
    int words = plan.block_keys * device::round_up(width * element_bytes(stored), 64) / 4;
    // Each run of codes comes with its scale, and their product is made in fp32.
    if (spec.has_scaled_rows()) words = words * (spec.row_format().code_bits / 2 + 1) / 4;
    const int widening = spec.has_scaled_rows() ? 32 : 16;
    return words / (plan.warps() * lanes) + (stored == operand ? 0 : widening);
  };
  const int copies = std::max(copied(spec.k_dtype(), used.qk, key_columns),
                              copied(spec.v_dtype(), used.pv, columns));
  const int shares = plan.splits_terms ? 4 * scores * plan.warps() * lanes : 0;
  return {used, own_columns,
          tile_record_bytes + shares + k + (plan.holds_queries ? std::max(q, v) : q + v),
          scores + output + queries + copies + operand_registers(hardware, plan, used.qk, queries) +
              feature_registers(spec, demands, plan, scores)};
}

}  // namespace attnjit::warp
