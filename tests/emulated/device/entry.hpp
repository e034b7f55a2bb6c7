// Comes before a generated source, and makes its entry a plain function.
#pragma once

#include "lanes.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __shared__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// NOLINTEND(bugprone-reserved-identifier)

/// Comes after it.
#define EMULATED_EXPORT(entry)                                   \
  extern "C" __global__ const emulated::Kernel emulated_kernel = \
      emulated::kernel_of<entry>(Traits::threads, Traits::min_ctas_per_sm)

namespace emulated {

template <class Params>
Params params_of(void (*entry)(Params));

template <auto Entry>
constexpr Kernel kernel_of(int threads, int least_blocks) {
  using Params = decltype(params_of(Entry));
  return {[](const void* params) { Entry(*static_cast<const Params*>(params)); }, sizeof(Params),
          threads, warp_lanes, least_blocks};
}

}  // namespace emulated
