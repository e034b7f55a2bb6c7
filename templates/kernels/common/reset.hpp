// Sets the words that a main kernel updates with atomics. Unlike a memset, a kernel can be set up
// while the one before it runs, and lets the one after it do the same.
#pragma once

#include "abi/schedule.hpp"
#include "arch/gpu.hpp"

namespace attnjit::device::common {

using Params = ResetParams;

/// It runs on one thread.
template <class Traits>
ATTNJIT_INLINE void reset(const Params& params) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  for (int i = 0; i < params.count; ++i) params.words[i] = params.value;
}

}  // namespace attnjit::device::common
