// The reductions of a fragment layout whose rows each lie on evenly spaced lanes.
#pragma once

#include "arch/nvidia.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

template <int Lanes, int Apart = 1>
struct RowLanes {
  static_assert(warp_lanes % (Lanes * Apart) == 0);

  ATTNJIT_INLINE static float row_max(float x) {
    ATTNJIT_UNROLL
    for (int bit = Apart; bit < Lanes * Apart; bit *= 2) x = max(x, exchange(x, bit));
    return x;
  }

  ATTNJIT_INLINE static float row_sum(float x) {
    ATTNJIT_UNROLL
    for (int bit = Apart; bit < Lanes * Apart; bit *= 2) x += exchange(x, bit);
    return x;
  }

  ATTNJIT_INLINE static bool any(bool vote) { return any_lane(vote); }
};

}  // namespace attnjit::device
