// Searches among the sequences of a batch, which take a few loads however many there are.
#pragma once

#include "attention/lanes.hpp"
#include "core/divisor.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// Finds the first of `count` rising numbers, at(0), at(1) and so on, that is above `number`;
/// `count` if none is. Each round narrows the search by a factor of the lanes.
template <LaneGroup Lanes, class At>
ATTNJIT_INLINE int find_first_above(int number, int count, At at) {
  constexpr int ways = max(Lanes::width, 2);
  int stride = 1;
  while (stride <= count / ways) stride *= ways;
  const auto limit = static_cast<u32>(count);  // A probe may pass 2^31.
  int found = 0;
  ATTNJIT_NO_UNROLL
  for (; stride > 0; stride /= ways) {
    const u32 probe = found + (Lanes::index() + 1U) * stride - 1;
    found += stride * Lanes::count(probe < limit && at(probe) <= number);
  }
  return found;
}

/// Numbers the runs of `size` rows that packed sequences are cut into. Each sequence has a spare
/// number, so its first follows from its start alone, with no running sum.
struct PackedRuns {
  const int* starts;
  int rows;  ///< Of the whole tensor.
  Divisor size;

  struct Place {
    int sequence;
    int run;  ///< Counted within the sequence. A spare number's lies outside it.
  };

  ATTNJIT_INLINE int start(u32 sequence) const { return clamp(starts[sequence], 0, rows); }
  ATTNJIT_INLINE int first_number(u32 sequence) const {
    return size.quotient(start(sequence)) + static_cast<int>(sequence);
  }

  /// Among the first `sequences`, of which there must be one.
  template <LaneGroup Lanes>
  ATTNJIT_INLINE Place find(int number, int sequences) const {
    const int sequence = find_first_above<Lanes>(
        number, sequences - 1, [&](u32 before) { return first_number(before + 1); });
    return {sequence, number - first_number(sequence)};
  }
};

}  // namespace attnjit::device
