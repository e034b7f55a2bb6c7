// Takes the place of the header of this name in templates/.
#pragma once

#include "arch/nvidia.hpp"

namespace attnjit::device {

struct WarpLanes {
  static constexpr int width = warp_lanes;

  static int index() { return lane_index(); }
  static int from_lane(int x, int lane) { return shuffle(x, lane); }
  static int count(bool vote) { return __builtin_popcountll(ballot(vote)); }
  static int first(bool vote) { return __builtin_ffsll(static_cast<i64>(ballot(vote))) - 1; }
  static int sum(int x) { return sum_of_first(width, x); }
  static int running_sum(int x) { return sum_of_first(index() + 1, x); }

 private:
  static int sum_of_first(int lanes, int x) {
    const emulated::Word* values = emulated::gather(x);
    int total = 0;
    for (int lane = 0; lane < lanes; ++lane) total += static_cast<int>(values[lane]);
    return total;
  }
};

}  // namespace attnjit::device
