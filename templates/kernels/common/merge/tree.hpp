// Merges a row's parts in the fixed tree of a batch-invariant call. See schedule/chunks.hpp.
#pragma once

#include "kernels/common/merge/job.hpp"

namespace attnjit::device::common {

/// The parts are the leaves here, and stand where their keys put them.
template <class Traits>
class TreeMerge {
  static_assert(merge_levels == 4);

 public:
  ATTNJIT_INLINE TreeMerge(const MergeJob<Traits>& job, const ScheduleParams& schedule)
      : job_(job), units_(job.cut.units), height_(height_above(job.cut, schedule)) {}

  /// In each round, every way takes four leaves. The top level's sum is never handed up.
  ATTNJIT_INLINE MergedColumns run() const {
    const int ways = job_.ways.value();
    const int first_four = units_.at(units_.count - 1) / merge_radix;
    MergedColumns sums[merge_levels];
    ATTNJIT_NO_UNROLL
    for (int top = units_.last / merge_radix | (ways - 1); top >= first_four; top -= ways) {
      add_four(sums[0], top - job_.way());
      const int bottom = top + 1 - ways;
      if (height_ >= 1)
        hand_up(sums[1], sums[0], job_.way() / merge_radix * merge_radix, 1,
                min(ways, merge_radix));
      if (height_ >= 2 && bottom % merge_radix == 0)
        hand_up(sums[2], sums[1], 0, merge_radix, max(ways / merge_radix, 1));
      if (height_ >= 3 && bottom % (merge_radix * merge_radix) == 0)
        hand_up(sums[3], sums[2], 0, 0, 1);
    }
    ATTNJIT_UNROLL
    for (int level = 1; level < merge_levels; ++level) sums[level].add(sums[level - 1]);
    return sums[merge_levels - 1];
  }

 private:
  ATTNJIT_INLINE void add_four(MergedColumns& sum, int four) const {
    MergedColumns leaves[merge_radix];
    ATTNJIT_UNROLL
    for (int i = 0; i < merge_radix; ++i) {
      const int unit = (four + 1) * merge_radix - 1 - i;
      const int part = steps_after(units_, unit);
      leaves[i] = job_.load(part, steps_after(units_, unit - 1) > part);
    }
    ATTNJIT_UNROLL
    for (const MergedColumns& leaf : leaves) sum.add(leaf);
  }

  /// Adds what `count` ways hold as their `own`, from way `first` on, and empties that.
  ATTNJIT_INLINE void hand_up(MergedColumns& sum, MergedColumns& own, int first, int stride,
                              int count) const {
    ATTNJIT_UNROLL
    for (int i = 0; i < merge_radix; ++i) {
      if (i == count) break;
      const int lane = (first + i * stride) * job_.way_lanes() + job_.lane_in_way();
      const auto of = [&](float x) { return shuffle(x, lane); };
      const float* x = own.values;
      sum.add({{of(own.denominator.row_max), of(own.denominator.sum)},
               {of(x[0]), of(x[1]), of(x[2]), of(x[3])}});
    }
    own = {};
  }

  const MergeJob<Traits>& job_;
  BlockList units_;
  int height_;
};

}  // namespace attnjit::device::common
