// Finds how far the bidirectional ranges let each query see. The ranges are searched only here, so
// a main kernel pays one load for a query, however many there are.
#pragma once

#include "abi/find_reaches.hpp"
#include "arch/gpu.hpp"
#include "attention/mask.hpp"

namespace attnjit::device::common {

using Params = FindReachesParams;

/// A warp's lanes have consecutive positions. Each lane loads ranges of its own, and passes around
/// only the few that meet those positions.
ATTNJIT_INLINE Reach find_reach(const Params& params, int sequence, int position) {
  constexpr int in_flight = 8;
  const Interval positions{position - lane_index(), position - lane_index() + warp_lanes};
  Reach reach{position, position};
  ATTNJIT_NO_UNROLL
  for (int first = 0; first < params.count; first += in_flight * warp_lanes) {
    Interval held[in_flight];
    ATTNJIT_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const int index = first + i * warp_lanes + lane_index();
      const int* ends = params.ranges.row<int>(sequence, min(index, params.count - 1), 0);
      held[i] = {ends[0], ends[params.ranges.column_stride]};
      if (index >= params.count) held[i] = {};
    }
    ATTNJIT_UNROLL
    for (const Interval& own : held) {
      bool pending = own.meets(positions);
      ATTNJIT_NO_UNROLL
      for (int lane = 0; (lane = first_lane(pending)) >= 0; pending &= lane != lane_index()) {
        const Interval range{shuffle(own.begin, lane), shuffle(own.end, lane)};
        if (range.contains(position))
          reach = {min(reach.begin, range.begin), max(reach.end, range.end)};
      }
    }
  }
  const i64 leftmost = i64{position} - params.left;
  if (leftmost > reach.begin) reach.begin = static_cast<int>(leftmost);
  return reach;
}

template <class Traits>
ATTNJIT_INLINE void find_reaches(const Params& params) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Sequence sequence = Sequences<Traits>(params.forward)[cta_index() / params.sequence_ctas];
  const int own_first =
      cta_index() % params.sequence_ctas * Traits::threads + warp_index() * warp_lanes;
  ATTNJIT_NO_UNROLL
  for (int first = own_first; first < sequence.q_len;
       first += params.sequence_ctas * Traits::threads) {
    // A warp at the end moves back, so that its positions cannot overflow.
    const int query = min(first, sequence.q_len - warp_lanes) + lane_index();
    const Reach reach = find_reach(params, sequence.index, query + sequence.offset);
    if (query >= first) reach_of(params.forward.mask, sequence, query) = reach;
  }
}

}  // namespace attnjit::device::common
