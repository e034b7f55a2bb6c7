// A warp as a LaneGroup.
#pragma once

#include "arch/gpu.hpp"

namespace attnjit::device {

struct WarpLanes {
  static constexpr int width = warp_lanes;

  ATTNJIT_INLINE static int index() { return lane_index(); }
  ATTNJIT_INLINE static int from_lane(int x, int lane) { return shuffle(x, lane); }
  ATTNJIT_INLINE static int uniform(int x) { return device::uniform(x); }
  ATTNJIT_INLINE static int count(bool vote) { return count_lanes(vote); }
  ATTNJIT_INLINE static auto votes(bool vote) { return ballot(vote); }
  ATTNJIT_INLINE static int first(bool vote) { return first_lane(vote); }

  ATTNJIT_INLINE static int sum(int x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(~0U, x);
#else
    return from_lane(running_sum(x), width - 1);
#endif
  }

  ATTNJIT_INLINE static int running_sum(int x) {
    ATTNJIT_UNROLL
    for (int distance = 1; distance < width; distance *= 2) {
      const int before = from_lane(x, index() - distance);
      if (index() >= distance) x += before;
    }
    return x;
  }
};

/// A warp draws its CTA's next number from a counter. Each CTA has begun with its own index.
ATTNJIT_INLINE int draw_number(u32* counter) {
  return cta_count() + uniform(lane_index() == 0 ? static_cast<int>(atomic_increment(counter)) : 0);
}

}  // namespace attnjit::device
