// Merges the partial results of a split-KV kernel.
#include "families/common/kernels.hpp"
#include "families/split_kv.hpp"
#include "kernels/common/merge/ways.hpp"

namespace attnjit::common {
namespace {

constexpr int merge_warps = 4;

/// That leaves a CTA few enough registers to wait beside the main kernel of a decode.
constexpr int merge_ctas_per_sm = 6;

/// Specs that differ only in features share it.
Traits merge_traits(const Traits& main) {
  Spec plain{main.spec.out_dtype(), main.spec.v_head_dim, main.spec.v_head_dim};
  plain.set_out_dtype(plain.dtype);
  return {.spec = std::move(plain),
          .target = main.target,
          .kind = KernelKind::merge,
          .threads = merge_warps * main.target.warp_lanes(),
          .min_ctas_per_sm = merge_ctas_per_sm,
          .batch_invariant = main.batch_invariant};
}

/// A warp for each job, as far as the SMs hold them. Of a planned batch, only a bound is known.
std::optional<StepSize> merge_size(const Job& job, const Pass& pass) {
  const Grid main = split_kv_grid(job, pass);
  if (main.partial_rows == 0) return std::nullopt;
  const int ways = pass.has_plan() ? device::max_merge_ways
                                   : device::ceil_div(2 * main.parts, device::merge_batch);
  const std::int64_t rows =
      pass.has_plan() ? job.call.total_rows() : main.partial_rows / main.parts;
  const std::int64_t jobs = ways * rows * count_row_jobs(pass.traits);
  const int resident = merge_ctas_per_sm * job.sms;
  const std::int64_t ctas = (jobs + merge_warps - 1) / merge_warps;
  return StepSize{{static_cast<int>(std::min<std::int64_t>(ctas, resident))}};
}

/// It takes the parameters as the main kernel's step left them.
void launch_merge(const Dispatch& dispatch) { dispatch.launch(&dispatch.arguments.params.forward); }

void launch_merge_early(const Dispatch& dispatch) {
  dispatch.launch(&dispatch.arguments.params.forward, Start::early);
}

constexpr StepType merge_step_by(void (*launch)(const Dispatch&)) {
  return {.serves = [](const Traits& main) { return main.writes_partials(); },
          .kernel = merge_traits,
          .size = merge_size,
          .launch = launch};
}

}  // namespace

constinit const StepType merge_step = merge_step_by(launch_merge);
constinit const StepType early_merge_step = merge_step_by(launch_merge_early);

}  // namespace attnjit::common
