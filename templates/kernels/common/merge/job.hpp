// Finds what one warp of the merge is to do, and writes its result.
#pragma once

#include "arch/pairs.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/merged_state.hpp"
#include "attention/partials.hpp"
#include "attention/schedule/planned.hpp"
#include "attention/sink.hpp"
#include "kernels/common/merge/ways.hpp"

namespace attnjit::device::common {

/// A lane's four columns of a row.
using MergedColumns = MergedState<4>;

template <class Traits>
class MergeJob {
  using Element = typename Traits::Out;
  static constexpr int row_jobs = ceil_div(Traits::v_head_dim, 4 * warp_lanes);

 public:
  Cut cut;
  PowerOfTwo ways;  ///< Into how many groups the lanes fall, each with parts of its own.

  /// It reads nothing that the main kernel writes, so it need not wait for that.
  ATTNJIT_INLINE MergeJob(const ForwardParams& params, int number) {
    const PlanEntry entry = find_entry(params, number);
    cut = entry.cut;
    ways = merge_ways(cut, params.schedule);
    const int job = number - entry.first_job;
    const int row = job / ways / row_jobs;
    column_ = 4 * ((job - row * row_jobs * ways.value()) * way_lanes() + lane_in_way());
    first_part_ = Partials<Traits>::row(params, cut.first_row + row * cut.parts);

    const int query = params.heads.quotient(row);
    const int head = params.heads.remainder(row);
    const auto [batch, first_query] = entry.sequence.q;
    out_ = params.out.row<Element>(batch, first_query + query, head) + column_;
    if (column_ == 0 && params.lse.data != nullptr)
      lse_ = params.lse.row<float>(batch, first_query + query, head);
    if (params.score.sinks != nullptr && query < entry.sequence.q_len)
      sink_ = sink_of(params.score, head);
  }

  ATTNJIT_INLINE int way_lanes() const { return warp_lanes / ways; }
  ATTNJIT_INLINE int way() const { return lane_index() * ways.value() / warp_lanes; }
  ATTNJIT_INLINE int lane_in_way() const { return lane_index() & (way_lanes() - 1); }

  /// A part that does not exist has seen no key.
  ATTNJIT_INLINE MergedColumns load(int part, bool exists) const {
    const float* row = first_part_ + i64{part} * partial_row_floats(Traits::v_head_dim);
    Floats<2> denominator{{-infinity, 0}};
    Floats<4> values{};
    if (exists) {
      denominator = *reinterpret_cast<const Floats<2>*>(row + Partials<Traits>::denominator_column);
      values = *reinterpret_cast<const Floats<4>*>(row + min(column_, Traits::v_head_dim - 4));
    }
    const float* x = values.at;
    return {{denominator.at[0], denominator.at[1]}, {x[0], x[1], x[2], x[3]}};
  }

  ATTNJIT_INLINE void write(MergedColumns total) const {
    if (column_ >= Traits::v_head_dim || way() > 0) return;
    if (sink_ != -infinity) total.add_sink(sink_);
    if constexpr (is_same<Element, fp32>) {
      *reinterpret_cast<Floats<4>*>(out_) = {
          {total.value(0), total.value(1), total.value(2), total.value(3)}};
    } else {
      store_run(out_, {pack<Element>(total.value(0), total.value(1)),
                       pack<Element>(total.value(2), total.value(3))});
    }
    if (lse_ != nullptr) *lse_ = total.denominator.lse();
  }

 private:
  ATTNJIT_INLINE static PlanEntry find_entry(const ForwardParams& params, int number) {
    const PlanParams& plan = params.schedule.plan;
    if (plan.entries != nullptr) {
      const int rank = find_first_above<WarpLanes>(number, plan.sequences,
                                                   [&](u32 i) { return plan.job_ends[i]; });
      return static_cast<const PlanEntry*>(plan.entries)[rank];
    }
    const EvenParams& even = params.schedule.even;
    const int rank = even.sequence_jobs.quotient(number);
    const int index = even.whole_sequences + rank;
    const int queries = params.sequences.q_rows;
    PlanEntry entry{{index, {index, 0}, {}, queries, queries, 0, 0, 0},
                    even.cut,
                    0,
                    rank * even.sequence_jobs.value};
    entry.cut.first_row = rank * queries * params.heads.value * even.cut.parts;
    return entry;
  }

  const float* first_part_ = nullptr;
  Element* out_ = nullptr;
  float* lse_ = nullptr;
  float sink_ = -infinity;
  int column_ = 0;
};

}  // namespace attnjit::device::common
