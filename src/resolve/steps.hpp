// The steps around a main kernel, as a launch, `query` and `warm` see them. All three walk the same
// lists of StepType. These functions are pure.
#pragma once

#include <set>

#include "resolve/resolve.hpp"

namespace attnjit {

/// One launch of a call. It points into the call's Resolution.
struct Step {
  const StepType* type;
  const Pass* pass;
  Grid grid;
  std::size_t workspace_offset;

  Traits traits() const { return type->kernel(pass->traits); }
};

struct Steps {
  static constexpr std::size_t capacity = 16;

  InplaceVector<Step, capacity> list;          ///< In the order of their launches.
  std::size_t main = 0;                        ///< Which of them launches the resolution's traits.
  std::size_t round_begin = 0, round_end = 0;  ///< Those that run again in each round.
  std::size_t workspace_bytes = 0;
};

/// `given` is the caller's own job, whether or not the kernels work on copies.
Steps plan_steps(const Job& given, const Resolution& resolution);

/// Whether a forward call has a use for a workspace on some GPU of its target.
bool may_use_workspace(const Call& call, const Resolution& resolution);

/// Enough for the steps around this main kernel, in this call and smaller ones.
std::size_t max_workspace(const Call& call, const Traits& main);

/// Whether the caller's workspace, if there is one, holds so many bytes, or all steps around this
/// main kernel.
bool fits_given_workspace(const Call& call, std::size_t bytes);
bool fits_given_workspace(const Call& call, const Traits& main);

/// Enough for any call of the same spec with no more queries, sequences and heads, on any GPU of
/// the target. It counts copies of the tensors that need them in this call.
std::size_t largest_workspace(const Call& given, const Resolution& resolution,
                              const Forced& forced = {});

/// Every kernel that the calls of a deployment's entry can launch, each once. The main kernels of
/// each direction come before their helpers.
std::vector<Traits> list_kernels(const Spec& spec, Target target, const Forced& forced = {});

/// The kernels of several entries on several targets, each once.
std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 const Forced& forced);

}  // namespace attnjit
