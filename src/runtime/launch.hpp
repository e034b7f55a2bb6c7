// Turns a resolved call into launches.
#pragma once

#include <cstddef>

#include "backend/driver.hpp"
#include "resolve/resolve.hpp"

namespace attnjit {

/// What depends on the number of multiprocessors.
struct LaunchPlan {
  int blocks = 0;
  bool merges = false;  ///< A second kernel merges the tiles that were split.
  std::size_t workspace_bytes = 0;
};

LaunchPlan plan_launch(const Call& call, const Resolution& resolution, int multiprocessors);

/// Enough for any call of this spec, on any GPU of the target.
std::size_t largest_workspace(const Spec& spec, Target target);

struct LoadedKernels {
  void* forward;
  void* merge;  ///< Null unless the plan merges.
};

/// Queues a call in the current context. Every parameter travels by value.
void launch_forward(const Driver& driver, const Context& context, const Call& call,
                    const Resolution& resolution, const LaunchPlan& plan, LoadedKernels kernels,
                    void* stream);

}  // namespace attnjit
