// The forward plan that the warp family takes: the first of a list that leaves an SM room for eight
// warps.
#include <algorithm>
#include <span>

#include "families/warp/budget.hpp"
#include "families/warp/family.hpp"

namespace attnjit::warp {
namespace {

// The better come first: those that read less of shared memory for each product, and meet at fewer
// barriers. The numbers are warps along the rows and the columns, row patches, and keys. The order
// was measured on an H100, where 16, 48 or 64 rows a warp are no faster if 32 fit.
constexpr auto usual_plans = std::to_array<Plan>({{4, 1, 2, 128},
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
                                                  {2, 4, 2, 16},
                                                  {4, 2, 1, 16},
                                                  {2, 2, 1, 32},
                                                  {2, 2, 1, 16},
                                                  {2, 4, 1, 32},
                                                  {2, 4, 1, 16},
                                                  {1, 4, 1, 32},
                                                  {1, 4, 1, 16}});
constexpr auto few_row_plans =
    std::to_array<Plan>({{1, 4, 1, 128}, {1, 4, 1, 64}, {1, 4, 1, 32}, {1, 4, 1, 16}});

/// This many warps on an SM hide each other's waits. In prefill, a third CTA gains nothing.
constexpr int wanted_warps = 8;

struct Fit {
  Plan plan;
  Budget budget{};
  int resident = 0;  ///< The CTAs that an SM holds at once; 0 if the plan does not fit.
};

bool suits(const Plan& plan, const Spec& spec, const Demands& demands, const Hardware& hardware,
           ShapeClass shape) {
  const int rows = 16 * plan.row_warps * plan.row_patches;
  if (plan.block_keys < hardware.pv_depth()) return false;
  // A lane keeps a bit for each of its keys in one word.
  if (!hardware.is_cdna() && !hardware.is_nvidia() && plan.block_keys > 64) return false;
  if (plan.split_kv && rows > 64) return false;
  // Products in fp32 are long enough as they are, and longer blocks spill.
  if (spec.dtype == DType::fp32 && plan.block_keys > (has_few_rows(shape) ? 64 : 32)) return false;
  // Smaller tiles waste less at a window's edges.
  if (shape == ShapeClass::narrow && demands.windowed && rows > 64) return false;
  // So they do among small cells, of which a larger block would have some hidden and some not.
  if (shape == ShapeClass::narrow && demands.block_list && std::max(rows, plan.block_keys) > 64)
    return false;
  // Memory is fed best by several CTAs that each have about 16 KB in flight. But rows of 512 bytes
  // gain 7% from 64 keys in place of 32.
  const int key_bytes = spec.k_row_bytes();
  return !has_few_rows(shape) || plan.block_keys <= (key_bytes <= 512 ? 64 : 32) ||
         plan.block_keys * key_bytes <= 16 << 10;
}

Fit fit(const Spec& spec, const Demands& demands, const Hardware& hardware, const Plan& plan) {
  Fit fit{plan, Budget::of(spec, demands, hardware, plan)};
  if (fit.budget.shared_bytes > hardware.cta_kilobytes << 10 ||
      fit.budget.registers > max_registers)
    return fit;
  // NVIDIA's driver keeps a kilobyte of each CTA for itself.
  const int taken = fit.budget.shared_bytes + (hardware.unit == MatrixUnit::ampere ? 1024 : 0);
  const int by_registers = fit.plan.warps() == 4 && fit.budget.registers <= 168 && plan.split_kv
                               ? max_resident_ctas
                               : wanted_warps / fit.plan.warps();
  fit.resident = std::min((hardware.sm_kilobytes << 10) / taken, by_registers);
  return fit;
}

/// The plans that suit the shape, the better first.
std::vector<Fit> list_fits(const Spec& spec, const Hardware& hardware, ShapeClass shape,
                           bool values_in_keys, LooseDims loose = {}) {
  const Demands demands = Demands::of(spec);
  std::vector<Fit> fits;
  for (Plan plan : has_few_rows(shape) ? std::span<const Plan>(few_row_plans) : usual_plans) {
    plan.split_kv = splits_kv(shape);
    plan.loose = loose;
    plan.values_in_keys = values_in_keys;
    plan.unit = hardware.unit;
    if (!suits(plan, spec, demands, hardware, shape)) continue;
    for (const bool holds_queries : {true, false}) {
      // Both halves of an fp32 Q would take more registers than they spare in time.
      if (holds_queries && spec.dtype == DType::fp32) continue;
      plan.holds_queries = holds_queries;
      plan.stages_queries =
          !holds_queries || hardware.loads_matrices() || !hardware.multiplies(spec.dtype);
      // Products in fp32 are too dear for each warp to repeat, if there is room to avoid that.
      plan.splits_terms = spec.dtype == DType::fp32 && plan.column_warps > 1 && !values_in_keys;
      if (plan.splits_terms && fit(spec, demands, hardware, plan).resident == 0)
        plan.splits_terms = false;
      // Two patches halve the work of splitting K and V, which never pays for repeating S.
      if (plan.column_warps > 1 && plan.row_patches > 1 && !plan.splits_terms) continue;
      fits.push_back(fit(spec, demands, hardware, plan));
      // Prefill keeps its tiles when its keys are split.
      fits.back().plan.split_kv |= shape == ShapeClass::tall_split && spec.dtype == DType::fp32;
    }
  }
  return fits;
}

/// The first that fills an SM, else the first that fits one. The last plan always fits
/// shared memory, and is taken even if it spills.
Fit best_of(const std::vector<Fit>& fits) {
  for (const int min_warps : {wanted_warps, 1}) {
    for (const Fit& each : fits) {
      if (each.resident * each.plan.warps() >= min_warps) return each;
    }
  }
  return {fits.back().plan, fits.back().budget, 1};
}

/// A burst of copies holds up the loads of operands, but decode is bound by memory and wants it.
/// Spreading takes a few registers, which masks of any shape, and sm_100's compiler, do not leave.
bool gains_from_spread_copies(const Spec& spec, Target target, const Plan& plan) {
  if (spec.dtype == DType::fp32) return false;  // Its loop over Q K^T is not unrolled.
  const bool copies_directly = plan.unit == MatrixUnit::ampere && !is_quantised(spec.k_dtype()) &&
                               !is_quantised(spec.v_dtype()) && plan.loose.k == 0;
  return copies_directly && !plan.split_kv && !plan.values_in_keys &&
         spec.layout != Layout::paged && !Demands::of(spec).block_list && target.sm != 100;
}

Traits traits_of(const Spec& spec, Target target, const Hardware& hardware, const Fit& fit) {
  Plan plan = fit.plan;
  plan.spreads_copies = gains_from_spread_copies(spec, target, plan);
  plan.operands = fit.budget.operands;
  return {
      .spec = spec,
      .target = target,
      .tile_rows = 16 * plan.row_warps * plan.row_patches,
      .tile_columns = fit.budget.tile_columns,
      .block_keys = plan.block_keys,
      .mask_loads = 2,
      .threads = plan.warps() * hardware.lanes(),
      .min_ctas_per_sm = fit.resident,
      .shared_bytes = fit.budget.shared_bytes,
      .split_kv = plan.split_kv,
      .values_in_keys = plan.values_in_keys,
      .dynamic_schedule = spec.layout != Layout::dense,
      .output_threads = plan.warps() * hardware.lanes(),
      // A lane has up to four rows of a patch, each with its denominator.
      .subtotal_floats = plan.row_patches * (16 * fit.budget.tile_columns / hardware.lanes() + 8),
      .exact_maths = spec.dtype == DType::fp32,
      .plan = plan};
}

}  // namespace

Estimate forward_kernel(const Spec& spec, Target target, const Hardware& hardware,
                        const Plan& plan) {
  const Fit fitted = fit(spec, Demands::of(spec), hardware, plan);
  return {traits_of(spec, target, hardware, fitted), fitted.budget.registers};
}

Pick WarpFamily::forward(const Spec& given, Platform platform, ShapeClass shape,
                         bool values_in_keys) const {
  const bool invariant = shape == ShapeClass::invariant;
  const Spec spec = invariant ? planned_spec(given) : given;
  const Hardware hardware = Hardware::of(platform.model).value();
  // Only wide heads gain enough to deserve kernels of their own. K must be a float to serve as V.
  values_in_keys = values_in_keys && spec.head_dim > 256 && is_float(spec.dtype);
  const Fit chosen = best_of(list_fits(spec, hardware, shape, values_in_keys));
  Traits traits = traits_of(spec, platform.target, hardware, chosen);
  traits.batch_invariant = invariant;
  return {std::move(traits),
          splits_kv(shape)
              ? split_kv_reason
              : "these are the best tiles that the registers and the shared memory hold"};
}

Traits loose_kernel(const Spec& spec, Platform platform, bool invariant) {
  const Spec padded = family().padded(invariant ? planned_spec(spec) : spec);
  const Hardware hardware = Hardware::of(platform.model).value();
  const ShapeClass shape = invariant ? ShapeClass::invariant : ShapeClass::split_kv;
  const Fit chosen =
      best_of(list_fits(padded, hardware, shape, false, {spec.head_dim, spec.v_head_dim}));
  Traits traits = traits_of(padded, platform.target, hardware, chosen);
  traits.batch_invariant = invariant;
  return traits;
}

/// The first few plans that fit an SM.
std::vector<Traits> WarpFamily::alternatives(const Traits& usual, Platform platform,
                                             ShapeClass shape) const {
  constexpr std::size_t max_plans = 10;
  const Hardware hardware = Hardware::of(platform.model).value();
  std::vector<Traits> all;
  for (const Fit& each : list_fits(usual.spec, hardware, shape, false)) {
    if (each.resident > 0 && all.size() < max_plans)
      all.push_back(traits_of(usual.spec, platform.target, hardware, each));
  }
  return all;
}

}  // namespace attnjit::warp
