// How the merge of split-KV is dealt to warps. A job is some columns of one row, four in a lane.
#pragma once

#include "attention/schedule/chunks.hpp"

namespace attnjit::device {

/// The parts whose loads a lane has in flight together.
inline constexpr int merge_batch = 8;

/// The levels of a batch-invariant tree that lie between a cut's parts and the top one.
ATTNJIT_INLINE int height_above(const Cut& cut, const ScheduleParams& schedule) {
  return merge_levels - 1 -
         (cut.unit_blocks.exponent - schedule.chunk_blocks.exponent) / merge_radix_bits;
}

/// A merge is bound by the latency of its loads. So where a row has many parts, the lanes of a warp
/// divide them in up to 16 ways, and as many times more warps take the row's columns.
ATTNJIT_INLINE PowerOfTwo merge_ways(const Cut& cut, const ScheduleParams& schedule) {
  const auto above = [&](int count) { return cut.parts > count ? 1 : 0; };
  if (schedule.batch_invariant) {
    const int levels = above(2 * merge_radix) + above(2 * merge_radix * merge_radix);
    return {merge_radix_bits * min(levels, height_above(cut, schedule))};
  }
  return {above(merge_batch) + above(2 * merge_batch) + above(4 * merge_batch) +
          above(8 * merge_batch)};
}

inline constexpr int max_merge_ways = 16;

ATTNJIT_INLINE int count_merge_jobs(const Cut& cut, int rows, const ScheduleParams& schedule) {
  return cut.parts == 1 ? 0 : rows * schedule.row_jobs * merge_ways(cut, schedule).value();
}

}  // namespace attnjit::device
