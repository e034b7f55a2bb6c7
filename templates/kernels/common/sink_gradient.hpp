// The gradient of each head's attention sink: minus the sum, over all queries, of the sink's
// probability times the delta. One CTA adds up each head, in a fixed order.
#pragma once

#include "arch/row_lanes.hpp"
#include "attention/backward/records.hpp"
#include "attention/sink.hpp"

namespace attnjit::device::common {

using Params = BackwardParams;

template <class Traits>
ATTNJIT_INLINE float thread_d_sink(const Params& params, int head) {
  const ForwardParams& forward = params.forward;
  const Sequences<Traits> sequences(forward);
  const float sink = sink_of(forward.score, head) * log2_e;
  float sum = 0;
  for (int index = 0; index < forward.sequences.batch; ++index) {
    const Sequence sequence = sequences[index];
    for (int query = thread_index(); query < sequence.q_len; query += Traits::threads) {
      const int row = forward.tile_queries.remainder(query);
      const Record record(params, {sequence, query - row, {head, head + 1}, 0, {}, {}, 0});
      sum -= exp2(sink - record.lse_log2()[row]) * record.deltas()[row];
    }
  }
  return sum;
}

template <class Traits>
ATTNJIT_INLINE void sink_gradient(const Params& params) {
  constexpr int warps = Traits::threads / warp_lanes;
  auto& sums = shared_memory<float[warps]>();
  static_assert(sizeof sums <= Traits::shared_bytes);
  const int head = cta_index();
  const float own = RowLanes<warp_lanes>::row_sum(thread_d_sink<Traits>(params, head));
  if (lane_index() == 0) sums[thread_index() / warp_lanes] = own;
  sync_cta();
  if (thread_index() != 0) return;
  float total = 0;
  for (const float sum : sums) total += sum;
  params.d_sinks[head] = total;
}

}  // namespace attnjit::device::common
