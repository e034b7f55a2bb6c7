// Adds up the partial dK and dV of a backward kernel that splits its sums.
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"

namespace attnjit::common {
namespace {

/// Few, since the calls that split have few keys.
constexpr int summed_keys = 16;

Traits sum_dkv_traits(const Traits& main) {
  Traits traits =
      backward_helper_traits(KernelKind::sum_dkv, main, main.spec.dtype, main.spec.head_dim);
  traits.spec.v_head_dim = main.spec.v_head_dim;
  traits.block_keys = summed_keys;
  return traits;
}

std::optional<StepSize> sum_dkv_size(const Job& job, const Pass& /*pass*/) {
  return StepSize{{looping_ctas(count_key_tiles(job.call, summed_keys), job.all_sms)}};
}

/// The sums of a KV head are complete after its last turn.
void launch_sum_dkv(const Dispatch& dispatch) {
  if ((dispatch.round + 1) % dispatch.pass.rounds.turns == 0)
    dispatch.launch(&dispatch.arguments.params);
}

}  // namespace

constinit const StepType sum_dkv_step{
    .serves = [](const Traits& main) { return main.splits_sums(); },
    .kernel = sum_dkv_traits,
    .size = sum_dkv_size,
    .launch = launch_sum_dkv};

}  // namespace attnjit::common
