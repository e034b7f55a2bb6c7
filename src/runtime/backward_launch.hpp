// Turns a resolved backward call into launches.
#pragma once

#include "resolve/backward.hpp"
#include "runtime/queue.hpp"

namespace attnjit {

/// Null where the call has no use for one.
struct BackwardKernels {
  void* main = nullptr;
  void* deltas = nullptr;
  void* survey = nullptr;
  void* sink_gradient = nullptr;
  void* round_queries = nullptr;
};

/// Enough for every call of the same spec with no more queries, sequences and heads, which takes
/// this kernel.
std::size_t backward_workspace_bytes(const Call& call, const Traits& main);

void launch_backward(const Queue& queue, const BackwardCall& call, const Resolution& resolution,
                     const BackwardKernels& kernels);

}  // namespace attnjit
