#include "resolve/steps.hpp"

#include <algorithm>
#include <utility>

#include "families/common/kernels.hpp"
#include "resolve/backward.hpp"

namespace attnjit {
namespace {

using StepTypes = std::span<const StepType* const>;

/// The steps that prepare a call for any family. They run once, however many passes follow.
StepTypes leading_steps(const Traits& main) {
  static constexpr std::array forward{
      &common::append_step,           &common::repack_inputs_step,     &common::find_reaches_step,
      &common::widen_kv_step,         &common::derive_block_mask_step, &common::evaluate_mask_step,
      &common::reset_max_scores_step, &common::quantize_step};
  static constexpr std::array backward{
      &common::repack_inputs_step, &common::backward_preprocess_step, &common::sink_gradient_step,
      &common::find_reaches_step, &common::derive_block_mask_step};
  if (main.kind == KernelKind::forward) return forward;
  return backward;
}

/// Each launches the kernel of a leading step, and has no workspace of its own.
constexpr std::array trailing_steps{&common::repack_outputs_step, &common::shift_lse_step};

StepTypes own_steps(const Traits& main) { return family_of(main).steps(main.kind); }

std::size_t copied_bytes(const Resolution& resolution) {
  return resolution.repacking ? resolution.repacking->bytes() : 0;
}

void add_new_kernel(std::vector<Traits>& kernels, const Traits& traits) {
  if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
}

void add_with_helpers(std::vector<Traits>& kernels, const std::vector<Traits>& mains) {
  kernels.insert(kernels.end(), mains.begin(), mains.end());
  for (const Traits& main : mains) {
    for (const StepTypes types : {leading_steps(main), own_steps(main)}) {
      for (const StepType* type : types) {
        if (!type->is_main && type->serves(main)) add_new_kernel(kernels, type->kernel(main));
      }
    }
  }
}

}  // namespace

Steps plan_steps(const Job& given, const Resolution& resolution) {
  const Job job = resolution.repacking ? resolution.repacking->job(given) : given;
  Steps steps;
  std::size_t used = steps.workspace_bytes = copied_bytes(resolution);
  const auto add = [&](StepTypes types, const Pass& pass) {
    for (const StepType* type : types) {
      const auto size = type->serves(pass.traits) ? type->size(job, pass) : std::nullopt;
      if (!size) continue;
      const std::size_t offset = workspace_aligned(used);
      if (size->workspace_bytes > 0) used = offset + size->workspace_bytes;
      steps.workspace_bytes = std::max(steps.workspace_bytes, used);
      if (type->is_main) steps.main = steps.list.size();
      steps.list.push_back({type, &pass, size->grid, offset});
    }
  };
  const auto& passes = resolution.passes;
  const bool leaves_some = passes[0].rounds.leave_long_sequences();
  add(leading_steps(resolution.traits()), resolution.prepared_pass());
  // Passes run one after the other, so they share their part of the workspace.
  const std::size_t shared_from = used;
  steps.round_begin = steps.list.size();
  const auto add_own = [&](const Pass& pass) {
    used = shared_from;
    add(own_steps(pass.traits), pass);
  };
  for (std::size_t i = leaves_some ? 1 : passes.size(); i-- > 0;) add_own(passes[i]);
  steps.round_end = steps.list.size();
  if (leaves_some) add_own(passes[1]);
  add(trailing_steps, passes[0]);
  return steps;
}

bool may_use_workspace(const Call& call, const Resolution& resolution) {
  // Whether a split pays is all that depends on the GPU.
  return resolution.traits().split_kv ||
         plan_steps({call, nullptr, 1, 1}, resolution).workspace_bytes > 0;
}

std::size_t max_workspace(const Call& call, const Traits& main) {
  std::size_t bytes = 0;
  for (const StepTypes types : {leading_steps(main), own_steps(main)}) {
    for (const StepType* type : types) {
      if (const std::size_t own = type->max_workspace(call, main); own > 0)
        bytes = workspace_aligned(bytes) + own;
    }
  }
  return bytes;
}

bool fits_given_workspace(const Call& call, std::size_t bytes) {
  return call.workspace.empty() || std::cmp_less_equal(bytes, call.workspace.end_byte);
}

bool fits_given_workspace(const Call& call, const Traits& main) {
  return call.workspace.empty() || fits_given_workspace(call, max_workspace(call, main));
}

std::size_t largest_workspace(const Call& given, const Resolution& resolution,
                              const Forced& forced) {
  const Call& call = resolution.repacking ? resolution.repacking->call() : given;
  const Traits& main = resolution.traits();
  // A forward call that has its spec's fastest family needs at least as much as the slower one.
  if (main.kind == KernelKind::forward && !resolution.obstacle && !main.one_block &&
      !main.scans_keys)
    return copied_bytes(resolution) + max_workspace(call, main);
  std::size_t bytes = 0;
  const std::vector<FamilyChoice> families = list_families(call.spec, main.target, forced);
  for (const FamilyChoice& choice : families) {
    if (!call.spec.backward) {
      const Pick plain =
          choice.family.forward(call.spec, choice.platform, ShapeClass::plain, false);
      bytes = std::max(bytes, max_workspace(call, plain.traits));
      continue;
    }
    bytes = std::max(bytes, max_backward_workspace(call, choice, &choice == families.data()));
  }
  // Calls that would need more than this go without a split, or without an accumulator of dQ.
  if (const auto allowance = call.spec.backward ? backward_allowance(call) : std::nullopt)
    bytes = std::max(std::min(bytes, *allowance), max_workspace(call, main));
  return copied_bytes(resolution) + bytes;
}

std::vector<Traits> list_kernels(const Spec& spec, Target target, const Forced& forced) {
  require_on_target(spec, target);
  std::vector<Traits> kernels;
  add_with_helpers(kernels, list_main_kernels(spec.forward(), target, forced));
  for (const Traits& traits : common::list_specless_kernels(target))
    add_new_kernel(kernels, traits);
  add_new_kernel(kernels, common::append_traits(Layout::paged, spec, target));
  if (spec.backward)
    add_with_helpers(kernels, list_main_kernels(without_returned_outputs(spec), target, forced));
  return kernels;
}

std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 const Forced& forced) {
  std::vector<Traits> kernels;
  std::set<Traits> listed;
  for (const Target target : targets) {
    for (const Spec& spec : specs) {
      for (const Traits& traits : list_kernels(spec, target, forced)) {
        if (listed.insert(traits).second) kernels.push_back(traits);
      }
    }
  }
  return kernels;
}

}  // namespace attnjit
