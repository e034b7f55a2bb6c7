// The rules for the warp family's backward kernels, which follow from the spec alone.
#include <algorithm>

#include "core/maths.hpp"
#include "families/main_steps.hpp"
#include "families/warp/budget.hpp"
#include "families/warp/family.hpp"

namespace attnjit::warp {
namespace {

/// The head dims of one pass are padded so that each warp has a patch of dQ.
int padded_for_one_pass(int dim, int rows) {
  return device::round_up(dim, std::max(2048 / rows, 32));
}

struct BackwardBudget {
  int shared_bytes = 0;
  int registers = 0;  ///< An estimate of those of a lane.
};

BackwardBudget backward_budget(const Spec& spec, const Demands& demands, const Hardware& hardware,
                               const Plan& plan) {
  const int rows = plan.block_keys;
  int bytes = plan.prefetches ? plan.warps() * hardware.lanes() * int{sizeof(float)} : 0;
  int words = 16 * (2 + demands.score_copies) * rows;  // In the registers of a warp.
  for (const int dim : {spec.head_dim, spec.v_head_dim}) {
    const int terms = device::round_up(dim, hardware.qk_depth(spec.dtype));
    const int columns = device::round_up(dim, plan.column_warps * hardware.pv_columns());
    const int streamed = std::max(terms, columns);
    bytes += hardware.tile_bytes(plan.holds_queries ? 1 : rows, terms, spec.dtype) +
             hardware.tile_bytes(rows, streamed, spec.dtype);
    if (plan.splits_terms) bytes += 4 * 16 * rows * plan.warps();
    words += 16 * columns / plan.column_warps;
    if (plan.holds_queries) words += 16 * terms / 2;
    if (plan.prefetches) words += 16 * streamed / 2 / plan.column_warps;
  }
  // What the compilers were seen to take beside those.
  const int others = (hardware.repeats_operands() ? 136 : 88) + (demands.heavy_backward ? 32 : 0);
  return {bytes, others + words / hardware.lanes()};
}

/// Whether it fits half of a SIMD's registers. Given all of CDNA's, HIPRTC moves the accumulators
/// to and fro between its two register files. Features make the estimate less sure, and a spill
/// would cost more than those moves.
bool surely_fits_twice(const Demands& demands, const BackwardBudget& budget) {
  const bool plain = !demands.heavy_backward && demands.row_terms == 0 && !demands.windowed;
  return budget.registers + (plain ? 0 : 48) <= max_registers;
}

}  // namespace

Estimate backward_kernel(const Spec& spec, Target target, const Hardware& hardware,
                         const Plan& plan) {
  const Demands demands = Demands::of(spec);
  const BackwardBudget budget = backward_budget(spec, demands, hardware, plan);
  return {{.spec = spec,
           .target = target,
           .kind = KernelKind::backward,
           .tile_rows = plan.block_keys,
           .block_keys = plan.block_keys,
           .threads = plan.warps() * hardware.lanes(),
           .min_ctas_per_sm = hardware.is_cdna() && surely_fits_twice(demands, budget) ? 2 : 1,
           .shared_bytes = budget.shared_bytes,
           .exact_maths = spec.dtype == DType::fp32,
           .plan = plan},
          budget.registers};
}

Pick WarpFamily::backward(const Spec& spec, Platform platform) const {
  const Hardware hardware = Hardware::of(platform.model).value();
  const Demands demands = Demands::of(spec);
  Plan plan{.row_patches = 1,
            .prefetches = hardware.is_cdna(),
            .unit = hardware.unit,
            .operands = {spec.dtype, spec.dtype}};
  // The pairs are warps along the rows and along the columns. The last always fits shared memory.
  for (const auto& [row_warps, column_warps] :
       {std::pair(4, 1), {2, 1}, {4, 2}, {2, 2}, {2, 4}, {1, 8}, {1, 4}}) {
    if (16 * row_warps < hardware.pv_depth()) break;
    plan.row_warps = row_warps;
    plan.column_warps = column_warps;
    plan.block_keys = 16 * row_warps;
    plan.holds_queries = false;
    // Products in fp32 are too dear for each warp to repeat, so eight divide the terms of S. Only
    // the last plan goes without, for want of room.
    plan.splits_terms = spec.dtype == DType::fp32 && column_warps > 1 && plan.warps() == 8;
    if (column_warps == 8 && !plan.splits_terms) continue;
    if (spec.dtype == DType::fp32 && row_warps == 2 && column_warps == 2) continue;
    // CDNA has registers to spare, so they take the held rows where those would keep a second CTA
    // out of shared memory.
    plan.holds_queries =
        hardware.is_cdna() && 2 * backward_budget(spec, demands, hardware, plan).shared_bytes >
                                  hardware.sm_kilobytes << 10;
    const BackwardBudget budget = backward_budget(spec, demands, hardware, plan);
    // In fp32 a second S costs more than small CTAs do, provided that an SM holds three.
    if (plan.warps() == 2 &&
        (spec.dtype != DType::fp32 || 3 * budget.shared_bytes > hardware.sm_kilobytes << 10))
      continue;
    // A warp that has a SIMD of CDNA to itself has twice the registers.
    const int registers = (hardware.is_cdna() && plan.warps() == 4 ? 2 : 1) * max_registers;
    if (budget.shared_bytes <= hardware.cta_kilobytes << 10 && budget.registers <= registers) break;
  }
  plan.stages_queries = !plan.holds_queries;
  return {backward_kernel(spec, platform.target, hardware, plan).traits, two_pass_reason};
}

/// It takes the largest tiles that fit. Ampere's unit alone loads an operand transposed.
std::optional<Pick> WarpFamily::unordered_backward(const Spec& spec, Platform platform) const {
  const Hardware hardware = Hardware::of(platform.model).value();
  if (hardware.unit != MatrixUnit::ampere) return std::nullopt;
  const Demands demands = Demands::of(spec);
  const int others =
      spec.dtype == DType::fp32 || demands.heavy_backward || demands.row_terms > 0 ? 96 : 56;
  for (const auto& [rows, keys] :
       {std::pair(128, 128), {64, 128}, {64, 64}, {32, 64}, {32, 32}, {16, 32}}) {
    // Only fp32 has products long enough for the barriers and atomics of the least tiles.
    if (rows < 64 && spec.dtype != DType::fp32) break;
    constexpr int threads = 256;
    const int qk = padded_for_one_pass(spec.head_dim, rows);
    const int pv = padded_for_one_pass(spec.v_head_dim, rows);
    // With fewer patches of S than warps, each lane shares its eight floats of S and of dP.
    const int shares = rows * keys < 8 * threads ? 2 * 8 * 4 * threads : 0;
    const int floats =
        keys * (qk + pv) + std::max((2 + demands.score_copies) * rows * keys, rows * qk);
    // The least tiles keep no dQ for the next step.
    const int registers = floats / threads + others - (rows < 64 ? 8 : 0);
    const int bytes = hardware.tile_bytes(rows + keys, qk, spec.dtype) +
                      hardware.tile_bytes(rows + keys, pv, spec.dtype) +
                      hardware.tile_bytes(2 * rows, keys, spec.dtype) + shares;
    if (registers > max_registers || bytes > hardware.cta_kilobytes << 10) continue;
    const int row_warps = std::min(rows / 16, 4);
    const Plan plan{.row_warps = row_warps,
                    .column_warps = 8 / row_warps,
                    .row_patches = device::ceil_div(rows, 64),
                    .block_keys = keys,
                    .one_pass = true,
                    .unit = hardware.unit,
                    .operands = {spec.dtype, spec.dtype}};
    return Pick{{.spec = spec,
                 .target = platform.target,
                 .kind = KernelKind::backward,
                 .tile_rows = rows,
                 .block_keys = keys,
                 .threads = threads,
                 .shared_bytes = bytes,
                 .exact_maths = spec.dtype == DType::fp32,
                 .plan = plan},
                one_pass_reason};
  }
  return std::nullopt;
}

DqAccumulator WarpFamily::dq_accumulator(const Traits& backward) const {
  if (!std::get<Plan>(backward.plan).one_pass) return {};
  return {.floats =
              backward.tile_rows * padded_for_one_pass(backward.spec.head_dim, backward.tile_rows)};
}

/// An SM holds one CTA of one pass. Of two passes it holds about two, but that over the queries
/// keeps nearly half of them busy.
BackwardSlots WarpFamily::backward_slots(Target target) const {
  return {Hardware::of(target).value().max_sms};
}

}  // namespace attnjit::warp
