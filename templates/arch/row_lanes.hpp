// The reductions of a fragment layout whose rows each lie on evenly spaced lanes.
#pragma once

#include "arch/gpu.hpp"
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

/// NVIDIA's accumulators: four neighbouring lanes share a row, and the next four the next row.
struct QuadLanes : RowLanes<4> {
  ATTNJIT_INLINE static u32 swap_rows(u32 x) { return exchange(x, 4); }
};

/// Each of four neighbouring lanes holds a row of a matrix, and ends with a column.
ATTNJIT_INLINE void transpose_in_quad(u32 (&x)[4]) {
  ATTNJIT_UNROLL
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane_index() & bit) != 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const u32 received = exchange(upper ? x[i] : x[i + bit], bit);
      x[i] = upper ? received : x[i];
      x[i + bit] = upper ? x[i + bit] : received;
    }
  }
}

}  // namespace attnjit::device
