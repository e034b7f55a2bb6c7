// Sets what a main kernel updates with atomics: the counter of a dynamic schedule, and max_scores.
#include <bit>
#include <cmath>

#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"

namespace attnjit::common {
namespace {

void launch_reset(Launcher launcher, device::ResetParams params, Start start) {
  launcher.kernel.threads = 1;
  launcher.launch(1, &params, start);
}

void reset_counter(const Dispatch& dispatch) {
  auto* counter = reinterpret_cast<device::u32*>(dispatch.workspace);
  dispatch.arguments.params.forward.schedule.counter = counter;
  launch_reset(dispatch.launcher, {counter, 1, 0}, Start::early);
}

Traits reset_for(const Traits& main) { return reset_traits(main.target); }

}  // namespace

Traits reset_traits(Target target) {
  return looping_traits(KernelKind::reset, Layout::ragged, target);
}

void reset_max_scores(const Launcher& launcher, const Call& call) {
  launch_reset(launcher,
               {static_cast<device::u32*>(call.max_scores.data), call.heads(),
                std::bit_cast<device::u32>(-HUGE_VALF)},
               Start::in_order);
}

constinit const StepType reset_step{
    .serves = [](const Traits& main) { return main.dynamic_schedule && !main.is_planned(); },
    .kernel = reset_for,
    .size = [](const Job& /*job*/,
               const Pass& /*pass*/) { return std::optional(StepSize{{1}, tile_counter_bytes}); },
    .max_workspace = [](const Call& /*call*/,
                        const Traits& /*main*/) { return tile_counter_bytes; },
    .launch = reset_counter};

constinit const StepType reset_max_scores_step{
    .serves = [](const Traits& main) { return main.spec.max_scores; },
    .kernel = reset_for,
    .size = [](const Job& /*job*/, const Pass& /*pass*/) { return std::optional(StepSize{{1}}); },
    .launch =
        [](const Dispatch& dispatch) { reset_max_scores(dispatch.launcher, dispatch.job.call); }};

}  // namespace attnjit::common
