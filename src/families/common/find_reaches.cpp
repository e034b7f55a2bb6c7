// Looks up each query's bidirectional ranges, and leaves the answers in the workspace.
#include "abi/find_reaches.hpp"

#include "core/maths.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/params.hpp"

namespace attnjit::common {
namespace {

/// A last sequence with no queries reads one more.
std::size_t reach_bytes(const Call& call, const Traits& /*main*/) {
  return call.spec.bidirectional_ranges ? sizeof(device::Reach) * (call.total_queries() + 1) : 0;
}

/// Enough for the longest sequence, as far as the SMs hold that many for each.
int reach_ctas_per_sequence(const Job& job) {
  const Batch& batch = job.call.batch;
  const std::int64_t wanted = std::int64_t{batch.size} * device::ceil_div(batch.max_q, threads);
  return std::max(looping_ctas(wanted, job.all_sms) / std::max(batch.size, 1), 1);
}

void launch_find_reaches(const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const Masking& mask = call.mask;
  device::FindReachesParams params{
      .forward = dispatch.arguments.params.forward,
      .ranges = tensor_ref(mask.ranges),
      .count = mask.ranges.shape[row_axis],
      .sequence_ctas = reach_ctas_per_sequence(dispatch.job),
      .left = static_cast<device::u32>(mask.ranges_in_window ? mask.left : -1)};
  params.forward.mask.reach_stride = call.q.shape[row_axis];
  params.forward.mask.reaches = reinterpret_cast<device::Reach*>(dispatch.workspace);
  dispatch.arguments.params.forward.mask = params.forward.mask;
  if (call.batch.size == 0) return;
  dispatch.launch(&params, dispatch.early_start());
}

}  // namespace

constinit const StepType find_reaches_step{
    .serves = [](const Traits& main) { return main.spec.bidirectional_ranges; },
    .kernel =
        [](const Traits& main) {
          return looping_traits(KernelKind::find_reaches, with_device_lengths(main.spec.layout),
                                main.target);
        },
    .size =
        [](const Job& job, const Pass& pass) {
          // The step runs even for no sequences, since the rows of padding read its workspace.
          const int ctas = std::max(job.call.batch.size, 1) * reach_ctas_per_sequence(job);
          return std::optional(StepSize{{ctas}, reach_bytes(job.call, pass.traits)});
        },
    .max_workspace = reach_bytes,
    .launch = launch_find_reaches};

}  // namespace attnjit::common
