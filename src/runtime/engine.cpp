#include "runtime/engine.hpp"

#include "resolve/hopper.hpp"
#include "runtime/launch.hpp"

namespace attnjit {

void Engine::forward(const attnjit_forward_args& args, void* stream) {
  const Call call = Call::checked(args);
  call.check_pointers();
  if (call.out.empty()) return;

  const Driver& gpu = driver();
  const ContextScope scope(gpu, stream, call.tensors());
  const Context& context = scope.context();
  const Resolution resolution = resolve_on(*context.device, call);
  const LaunchPlan plan = plan_launch(call, resolution, context.device->multiprocessors);
  LoadedKernels kernels{function(gpu, context, resolution.traits, resolution.obstacle), nullptr};
  if (plan.merges)
    kernels.merge = function(gpu, context, hopper::merge_traits(call.spec, context.device->target));
  launch_forward(gpu, context, call, resolution, plan, kernels, stream);
}

Resolution Engine::query(const attnjit_forward_args& args, std::optional<Target> target) const {
  return resolve_for(Call::checked(args), target);
}

attnjit_support Engine::support(const attnjit_forward_args& args,
                                std::optional<Target> target) const {
  const Call call = Call::checked(args);
  const Traits traits = resolve_for(call, target).traits;
  const bool uses_workspace =
      traits.family == Family::hopper && (traits.hopper.split || call.spec.layout != Layout::dense);
  return {sizeof(attnjit_support), largest_workspace(call.spec, traits.target),
          static_cast<std::int32_t>(traits.family), uses_workspace ? 1 : 0};
}

Resolution Engine::resolve_for(const Call& call, std::optional<Target> target) const {
  return target ? resolve(call, *target, settings_.family)
                : resolve_on(driver().current_device(), call);
}

Resolution Engine::resolve_on(const Device& device, const Call& call) const {
  if (device.target < oldest_target) {
    fail(ErrorCode::unsupported, "the GPU",
         fmt::format("{} ({})", device.name, device.target.name()),
         fmt::format("use one from {} on", oldest_target.name()));
  }
  if (call.sm_margin >= device.multiprocessors) {
    refuse("sm_margin", call.sm_margin,
           fmt::format("leave at least one of the {} multiprocessors to attention",
                       device.multiprocessors));
  }
  return resolve(call, device.target, settings_.family);
}

void* Engine::function(const Driver& driver, const Context& context, const Traits& traits,
                       const std::optional<Error>& obstacle) {
  return functions_.get({context.id, traits}, [&] {
    const std::string name = kernel_name(traits);
    if (obstacle)
      settings_.log.write(LogLevel::warn, "taking the slow kernel {}, because {}", name,
                          obstacle->what());
    return driver.load(context, store_.get(traits, driver.version()).binary, name,
                       traits.shared_bytes);
  });
}

}  // namespace attnjit
