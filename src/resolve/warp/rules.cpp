#include "resolve/warp/rules.hpp"

#include <algorithm>
#include <span>

#include "resolve/warp/budget.hpp"

namespace attnjit::warp {
namespace {

// The better come first: those that read less of shared memory for each product, and meet at fewer
// barriers. The numbers are warps along the rows and the columns, row patches, and keys.
constexpr auto whole_plans = std::to_array<WarpPlan>({{4, 1, 2, 128},
                                                      {4, 1, 2, 64},
                                                      {8, 1, 2, 64},
                                                      {8, 1, 1, 128},
                                                      {4, 1, 1, 64},
                                                      {4, 1, 2, 32},
                                                      {8, 1, 1, 64},
                                                      {4, 1, 1, 32},
                                                      {8, 1, 1, 32},
                                                      {4, 2, 1, 32},
                                                      {4, 1, 1, 16},
                                                      {4, 2, 1, 16},
                                                      {2, 2, 1, 32},
                                                      {2, 2, 1, 16},
                                                      {2, 4, 1, 32},
                                                      {2, 4, 1, 16},
                                                      {1, 4, 1, 32},
                                                      {1, 4, 1, 16}});
constexpr auto slim_plans =
    std::to_array<WarpPlan>({{1, 4, 1, 128}, {1, 4, 1, 64}, {1, 4, 1, 32}, {1, 4, 1, 16}});

/// Enough to hide each other's waits.
constexpr int wanted_warps = 8;

struct Fit {
  WarpPlan plan;
  Budget budget{};
  int resident = 0;  ///< Thread blocks on a multiprocessor.

  int warps() const { return plan.row_warps * plan.column_warps; }
};

bool suits(const WarpPlan& plan, const Spec& spec, const Hardware& hardware, ShapeClass shape) {
  const int rows = 16 * plan.row_warps * plan.row_patches;
  if (plan.block_keys < hardware.value_depth()) return false;
  // A lane keeps a bit for each of its keys in one word.
  if (!hardware.is_cdna() && !hardware.is_nvidia() && plan.block_keys > 64) return false;
  if (plan.split && rows > device::slot_rows) return false;
  // Smaller tiles waste less at a window's edges.
  if (shape == ShapeClass::narrow && spec.mask >= MaskKind::window && rows > 64) return false;
  // Memory is fed best by several blocks that each have about 16 KB in flight.
  const int key_bytes = spec.head_dim * element_bytes(spec.k_dtype());
  return shape != ShapeClass::slim || plan.block_keys <= 32 ||
         plan.block_keys * key_bytes <= 16 << 10;
}

Fit fit(const Spec& spec, const Hardware& hardware, const WarpPlan& plan) {
  Fit fit{plan, Budget::of(spec, hardware, plan)};
  if (fit.budget.shared_bytes > hardware.block_kilobytes << 10 ||
      fit.budget.registers > most_registers)
    return fit;
  // NVIDIA's driver keeps a kilobyte of each block for itself.
  const int taken = fit.budget.shared_bytes + (hardware.unit == MatrixUnit::ampere ? 1024 : 0);
  const int by_registers = fit.warps() == 4 && fit.budget.registers <= 168 && plan.split
                               ? most_resident
                               : wanted_warps / fit.warps();
  fit.resident = std::min((hardware.total_kilobytes << 10) / taken, by_registers);
  return fit;
}

/// Those that suit, the better first.
std::vector<Fit> list_fits(const Spec& spec, const Hardware& hardware, ShapeClass shape,
                           bool values_in_keys) {
  std::vector<Fit> fits;
  for (WarpPlan plan :
       shape == ShapeClass::slim ? std::span<const WarpPlan>(slim_plans) : whole_plans) {
    plan.split = shape >= ShapeClass::split;
    plan.values_in_keys = values_in_keys;
    plan.unit = hardware.unit;
    if (!suits(plan, spec, hardware, shape)) continue;
    for (const bool holds_queries : {true, false}) {
      plan.holds_queries = holds_queries;
      plan.stages_queries =
          !holds_queries || hardware.loads_matrices() || !hardware.multiplies(spec.dtype);
      fits.push_back(fit(spec, hardware, plan));
    }
  }
  return fits;
}

/// The first that fills a multiprocessor, else the first that fits one. The last plan always fits
/// shared memory, and is taken even if it spills.
Fit best_of(const std::vector<Fit>& fits) {
  for (const int least_warps : {wanted_warps, 1}) {
    for (const Fit& each : fits) {
      if (each.resident * each.warps() >= least_warps) return each;
    }
  }
  return {fits.back().plan, fits.back().budget, 1};
}

/// Pages take registers, but must not change the size of a block, on which the last bits depend.
Fit choose_plan(const Spec& spec, const Hardware& hardware, ShapeClass shape, bool values_in_keys) {
  std::vector<Fit> fits = list_fits(spec, hardware, shape, values_in_keys);
  if (spec.layout != Layout::paged) return best_of(fits);
  Spec unpaged = spec;
  unpaged.layout = Layout::ragged;
  const Fit model = best_of(list_fits(unpaged, hardware, shape, values_in_keys));
  std::erase_if(fits, [&](const Fit& each) {
    return each.resident == 0 || each.plan.block_keys != model.plan.block_keys;
  });
  return fits.empty() ? model : best_of(fits);
}

/// A burst of copies holds up the loads of operands, but decode is bound by memory and wants it.
/// Spreading takes a few registers, which masks of any shape, and sm_100's compiler, do not leave.
bool gains_from_spread_copies(const Spec& spec, Target target, const WarpPlan& plan) {
  const bool copies_directly = plan.unit == MatrixUnit::ampere && !is_quantised(spec.k_dtype()) &&
                               !is_quantised(spec.v_dtype());
  return copies_directly && !plan.split && !plan.values_in_keys && spec.layout != Layout::paged &&
         !spec.is_sparse() && target.sm != 100;
}

Traits traits_of(const Spec& spec, Target target, const Hardware& hardware, Fit fit) {
  fit.plan.spreads_copies = gains_from_spread_copies(spec, target, fit.plan);
  return {.spec = spec,
          .target = target,
          .family = Family::warp,
          .tile_rows = 16 * fit.plan.row_warps * fit.plan.row_patches,
          .tile_columns = fit.budget.tile_columns,
          .block_keys = fit.plan.block_keys,
          .mask_loads = 2,
          .threads = fit.warps() * hardware.lanes(),
          .least_blocks = fit.resident,
          .shared_bytes = fit.budget.shared_bytes,
          .hopper = {},
          .operands = fit.budget.operands,
          .warp = fit.plan};
}

}  // namespace

Traits traits(const Spec& spec, Target target, const Hardware& hardware, ShapeClass shape,
              bool values_in_keys) {
  // Only wide heads gain enough to deserve kernels of their own. K must have 16 bits to serve as V.
  values_in_keys = values_in_keys && spec.head_dim > 256 && is_float(spec.dtype);
  return traits_of(spec, target, hardware, choose_plan(spec, hardware, shape, values_in_keys));
}

std::vector<Traits> alternatives(const Spec& spec, Target target, const Hardware& hardware,
                                 ShapeClass shape) {
  constexpr std::size_t most = 10;
  std::vector<Traits> all;
  for (const Fit& each : list_fits(spec, hardware, shape, false)) {
    if (each.resident > 0 && all.size() < most)
      all.push_back(traits_of(spec, target, hardware, each));
  }
  return all;
}

std::string_view reason(const WarpPlan& plan) {
  return plan.split ? "few queries are bound by memory, so their keys are split evenly over the GPU"
                    : "these are the best tiles that the registers and the shared memory hold";
}

}  // namespace attnjit::warp
