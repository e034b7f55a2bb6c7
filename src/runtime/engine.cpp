#include "runtime/engine.hpp"

#include "families/common/kernels.hpp"
#include "families/params.hpp"
#include "runtime/scratch.hpp"
#include "support/parallel.hpp"

namespace attnjit {
namespace {

Target target_of(const Device& device) {
  if (!device.target.is_supported()) {
    fail(ErrorCode::unsupported, "the GPU",
         fmt::format("{} ({})", device.name, device.target.name()),
         "use one from sm_70 or gfx900 on");
  }
  return device.target;
}

void check_margin(const Call& call, const Device& device) {
  if (call.sm_margin < device.multiprocessors) return;
  refuse("sm_margin", call.sm_margin,
         fmt::format("leave at least one of the {} multiprocessors to attention",
                     device.multiprocessors));
}

/// The target that was asked for, or else that of the current GPU.
Target target_for(const Call& call, std::optional<Target> target) {
  if (target) return *target;
  const Device& device = driver().current_device();
  check_margin(call, device);
  return target_of(device);
}

std::int32_t family_code(const Resolution& resolution) {
  return static_cast<std::int32_t>(family_of(resolution.traits()).id());
}

}  // namespace

Engine::Engine(Settings settings) : settings_(std::move(settings)) {
  if (!settings_.record.empty()) recorder_.emplace(settings_.record, settings_.log);
}

template <class Work>
void Engine::on_stream(void* stream, const ViewList& tensors, const Call* call, Work work) {
  const Driver& gpu = driver();
  const ContextScope scope(gpu, stream, tensors.all());
  const Target target = target_of(*scope.context().device);
  work(Queue{gpu, scope.context(), stream}, target);
  if (recorder_) recorder_->add(call, target);
}

void Engine::prepare(const PrepareArgs& args, void* stream) {
  if (args.jobs < 0 || args.jobs > max_jobs)
    refuse("jobs", args.jobs, fmt::format("use 1 to {}, or 0 for one on each core", max_jobs));
  const std::vector<Spec> specs = settings_.deployment.coverage().specs;
  if (specs.empty()) {
    fail(
        ErrorCode::invalid_config, "the deployment", "missing or empty",
        R"(give the runtime a file with "attention" or "models", as its config or in ATTNJIT_CONFIG)");
  }
  const Driver& gpu = driver();
  const ContextScope scope(gpu, stream, args.device);
  const std::vector<Traits> kernels =
      list_kernels(specs, {target_of(*scope.context().device)}, settings_.forced);
  in_parallel(kernels.size(), static_cast<int>(args.jobs),
              [&](std::size_t index) { store_.get(kernels[index], gpu.version()); });
  // The context is current on this thread alone.
  for (const Traits& traits : kernels) load({gpu, scope.context(), stream}, traits);
}

void Engine::forward(const Call& call, void* stream, const Forced& forced) {
  const ViewList tensors = call.checked_tensors();
  if (call.out.empty() && call.append.k.empty() && call.max_scores.empty()) return;

  on_stream(stream, tensors, &call, [&](const Queue& queue, Target target) {
    if (call.out.empty()) {
      require_on_target(call.spec, target);
      if (!call.append.k.empty())
        common::launch_append(
            launcher(queue, common::append_traits(call.spec.layout, call.spec, target)), call);
      if (!call.max_scores.empty())
        common::reset_max_scores(launcher(queue, common::reset_traits(target)), call);
      return;
    }
    check_margin(call, *queue.context.device);
    run(queue, call, nullptr, resolve(call, target, forced));
  });
}

void Engine::backward(const BackwardCall& call, void* stream) {
  const Call& forward = call.forward;
  const ViewList tensors = call.checked_tensors();
  if (call.writes_nothing()) return;
  on_stream(stream, tensors, &forward, [&](const Queue& queue, Target target) {
    check_margin(forward, *queue.context.device);
    run(queue, forward, &call, resolve(call, target, settings_.forced));
  });
}

void Engine::derive_block_mask(const attnjit_forward_args& args, void* stream) {
  const Call call = Call::checked(args);
  const ViewList tensors = call.checked_mask_tensors();
  if (call.mask.cells.empty() || call.out.empty()) return;
  on_stream(stream, tensors, &call, [&](const Queue& queue, Target target) {
    common::launch_derive_block_mask(
        launcher(queue, common::derive_block_mask_traits(call.spec, target)), call);
  });
}

void Engine::append_kv(const attnjit_append_args& args, void* stream) {
  const AppendCall call = AppendCall::checked(args);
  const ViewList tensors = call.checked_tensors();
  if (call.slots.empty()) return;
  on_stream(stream, tensors, nullptr, [&](const Queue& queue, Target target) {
    if (!has_own_codes(call.spec.kv_format)) {
      require_on_target("k_cache.dtype", call.k_cache.dtype, target);
      require_on_target("v_cache.dtype", call.v_cache.dtype, target);
    }
    common::launch_append(launcher(queue, common::append_traits(Layout::paged, call.spec, target)),
                          call);
  });
}

void Engine::merge_states(const attnjit_merge_args& args, void* stream) {
  const MergeCall call = MergeCall::checked(args);
  const ViewList tensors = call.checked_tensors();
  if (call.merged.out.empty()) return;
  on_stream(stream, tensors, nullptr, [&](const Queue& queue, Target target) {
    common::launch_merge_states(launcher(queue, common::merge_states_traits(target)), call);
  });
}

void Engine::convert(const attnjit_convert_args& args, void* stream) {
  const ConvertCall call = ConvertCall::checked(args);
  const ViewList tensors = call.checked_tensors();
  if (call.count == 0 && !call.amax.given() && !call.derives_descale) return;
  on_stream(stream, tensors, nullptr, [&](const Queue& queue, Target target) {
    require_on_target("input.dtype", call.input.dtype, target);
    require_on_target("output.dtype", call.output.dtype, target);
    common::launch_convert(launcher(queue, common::convert_traits(target)), call);
  });
}

attnjit_support Engine::support(const attnjit_forward_args& args,
                                std::optional<Target> target) const {
  Call call = Call::checked(args);
  call.workspace = {};  // The answer is for the workspace that it asks for.
  const Resolution resolution = resolve(call, target_for(call, target), settings_.forced);
  return {sizeof(attnjit_support), largest_workspace(call, resolution, settings_.forced),
          family_code(resolution), may_use_workspace(call, resolution) ? 1 : 0};
}

attnjit_support Engine::support(BackwardCall call, std::optional<Target> target) const {
  call.forward.workspace = {};
  const Resolution resolution = resolve(call, target_for(call.forward, target), settings_.forced);
  return {sizeof(attnjit_support), largest_workspace(call.forward, resolution, settings_.forced),
          family_code(resolution), 1};
}

std::size_t Engine::needed_workspace(const Call& call, Target target) const {
  const Resolution resolution = resolve(call, target, settings_.forced);
  if (!may_use_workspace(call, resolution)) return 0;
  return largest_workspace(call, resolution, settings_.forced);
}

void Engine::run(const Queue& queue, const Call& call, const BackwardCall* backward,
                 const Resolution& resolution) {
  const Job given{call, backward, queue.context.multiprocessors,
                  queue.context.workers(call.sm_margin)};
  const Steps steps = plan_steps(given, resolution);
  if (resolution.obstacle) warn_once_of_slow_kernel(resolution.traits(), *resolution.obstacle);

  // All are loaded before any runs, so that a failed call leaves K and V as they were. The main one
  // comes first, since the deployment entry that its miss asks for covers the others.
  std::array<LoadedKernel, Steps::capacity> kernels{};
  kernels[steps.main] = load(queue, steps.list[steps.main].traits());
  for (std::size_t i = 0; i < steps.list.size(); ++i) {
    if (i != steps.main) kernels[i] = load(queue, steps.list[i].traits());
  }

  const Scratch scratch(queue, call.workspace, steps.workspace_bytes);
  std::unique_ptr<Repacking> repacking;
  if (resolution.repacking) {
    repacking = std::make_unique<Repacking>(*resolution.repacking);
    repacking->place(scratch.at(0));
  }
  const Job job = repacking ? repacking->job(given) : given;
  Arguments arguments = pack_arguments(job, resolution.prepared_pass());
  const auto launch = [&](std::size_t begin, std::size_t end, int round) {
    for (std::size_t i = begin; i < end; ++i) {
      const auto& [type, pass, grid, offset] = steps.list[i];
      if (grid.ctas > 0)
        type->launch({job, *pass, grid, scratch.at(offset), arguments, {queue, kernels[i]}, round});
    }
  };
  launch(0, steps.round_begin, 0);
  for (int round = 0; round < resolution.passes[0].rounds.count(job.call); ++round)
    launch(steps.round_begin, steps.round_end, round);
  launch(steps.round_end, steps.list.size(), 0);
}

LoadedKernel Engine::load(const Queue& queue, Traits traits) {
  const std::pair key(queue.context.id, std::move(traits));
  return loaded_.get(key, [&] {
    const Traits& kernel = key.second;
    const std::string& binary = store_.get(kernel, queue.driver.version()).binary;
    return LoadedKernel{
        queue.driver.load(queue.context, binary, kernel_name(kernel), kernel.shared_bytes),
        kernel.threads, kernel.shared_bytes};
  });
}

void Engine::warn_once_of_slow_kernel(const Traits& traits, const Error& obstacle) {
  slow_kernels_.get(traits, [&] {
    const std::string name = kernel_name(traits);
    settings_.log.warn(fmt::format("taking the slow kernel {}, because {}", name, obstacle.what()),
                       name);
    return true;
  });
}

}  // namespace attnjit
