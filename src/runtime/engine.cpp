#include "runtime/engine.hpp"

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
  void* function = functions_.get({context.id, resolution.traits},
                                  [&] { return load(gpu, context, resolution); });
  launch_forward(gpu, *context.device, call, resolution.traits, function, stream);
}

Resolution Engine::query(const attnjit_forward_args& args, std::optional<Target> target) const {
  const Call call = Call::checked(args);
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

void* Engine::load(const Driver& driver, const Context& context, const Resolution& resolution) {
  const Traits& traits = resolution.traits;
  const std::string name = kernel_name(traits);
  if (resolution.obstacle) {
    settings_.log.write(LogLevel::warn, "taking the slow kernel {}, because {}", name,
                        resolution.obstacle->what());
  }
  return driver.load(context, store_.get(traits, driver.version()).binary, name,
                     traits.shared_bytes);
}

}  // namespace attnjit
