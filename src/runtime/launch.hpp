// Turns a planned forward call into launches.
#pragma once

#include "runtime/plan.hpp"
#include "runtime/queue.hpp"

namespace attnjit {

/// Null where the call has no use for one.
struct LoadedKernels {
  void* append = nullptr;
  void* survey = nullptr;
  void* reset = nullptr;
  void* forward = nullptr;
  void* decodes = nullptr;
  void* merge = nullptr;
};

/// Every parameter travels by value.
void launch_forward(const Queue& queue, const Call& call, const Resolution& resolution,
                    const LaunchPlan& plan, const LoadedKernels& kernels);

}  // namespace attnjit
