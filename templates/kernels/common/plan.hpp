// Plans a batch whose lengths only the device knows. One CTA reads them, decides which sequences to
// split, and orders them with the dearest pieces first. The same lengths always give the same plan.
//
// The lengths are seldom the work of the kernel just before. So it plans while that kernel ends,
// and then only checks that they still hold.
#pragma once

#include "arch/row_lanes.hpp"
#include "attention/schedule/planned.hpp"
#include "kernels/common/merge/ways.hpp"
#include "kernels/common/plan/storage.hpp"

namespace attnjit::device::common {

using Params = ForwardParams;

/// A thread takes one sequence. A larger batch goes in rounds, each of which is ordered by itself.
template <class Traits>
class Planner {
  static constexpr int threads = Traits::threads;
  static constexpr int warps = threads / warp_lanes;
  using Warp = RowLanes<warp_lanes>;
  using Storage = PlanStorage<threads, warps>;
  using Counts = PlanCounts;
  static_assert(sizeof(Storage) <= Traits::shared_bytes);

 public:
  ATTNJIT_INLINE explicit Planner(const Params& params)
      : params_(params), plan_(params.schedule.plan), sequences_(params) {}

  /// Returns false, having written nothing, if the kernel before this one changed the lengths.
  ATTNJIT_INLINE bool try_to_plan() {
    if (thread_index() == 0) {
      storage_.earlier_rounds = {};
      storage_.is_stale = false;
    }
    const float limit = choose_limit();
    for_each_round([&](int first, int count) { write_entries(first, count, limit); });
    const bool is_stale = storage_.is_stale;
    sync_cta();
    return !is_stale;
  }

 private:
  /// Calls visit(first sequence, count), with each thread's sequence at hand.
  template <bool Fresh = false, class Visit>
  ATTNJIT_INLINE void for_each_round(Visit visit) {
    const int all = plan_.sequences;
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < all; first += threads) {
      if (Fresh || all > threads) {
        if (!Fresh) sync_cta();
        work_ = {};
        if (first + thread_index() < all) {
          sequence_ = sequences_[first + thread_index()];
          work_ = Work::of<Traits>(params_, sequence_);
        }
        storage_.works[thread_index()] = work_;
        if (!Fresh) sync_cta();
      }
      visit(first, min(all - first, threads));
    }
  }

  /// Finds the limit on the cost of a piece that should finish the batch soonest.
  ATTNJIT_INLINE float choose_limit() {
    const int warp = warp_index();
    float cost = 0;
    float longest = 0;
    for_each_round<true>([&](int, int) {
      cost += work_.cost(1, plan_.costs);
      longest = max(longest, work_.longest_tile());
    });
    cost = Warp::row_sum(cost);
    longest = Warp::row_max(longest);
    if (lane_index() == 0) {
      storage_.costs[warp] = cost;
      storage_.longest_tiles[warp] = longest;
    }
    sync_cta();
    cost = 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < warps; ++i) {
      cost += storage_.costs[i];
      longest = max(longest, storage_.longest_tiles[i]);
    }
    const float share = cost * reciprocal(as_float(plan_.workers));
    if (plan_.max_partial_rows == 0 || 8 * longest < share) return infinity;
    return best_limit(candidate_limit(lane_index() % candidate_limits, share, longest));
  }

  /// Each lane tries a limit of its own, and the warps divide the sequences.
  ATTNJIT_INLINE float best_limit(float limit) {
    const int candidate = lane_index() % candidate_limits;
    Estimate estimate;
    for_each_round([&](int, int count) {
      for (int i = warp_index(); i < count; i += warps)
        estimate.add(storage_.works[i], limit, params_.schedule);
    });
    if (lane_index() == candidate)
      storage_.estimates[thread_index() / warp_lanes][candidate] = estimate;
    sync_cta();
    estimate = {};
    ATTNJIT_UNROLL
    for (int i = 0; i < warps; ++i) estimate.add(storage_.estimates[i][candidate]);
    const float time = estimate.time(plan_);
    return shuffle(limit, first_lane(-time == Warp::row_max(-time)));
  }

  /// Each thread adds up the sequences that go before its own, which both sorts and numbers them.
  ATTNJIT_INLINE void write_entries(int first, int count, float limit) {
    const bool has_sequence = thread_index() < count;
    Cut cut{};
    Counts own{};
    if (has_sequence) {
      const Outline outline = work_.outline(limit, params_.schedule);
      cut = work_.cut(outline);
      const int rows = outline.parts == 1 ? 0 : static_cast<int>(work_.rows);
      // Positive floats are ordered as their bits. The low ones break ties.
      const int key = __builtin_bit_cast(int, outline.longest_piece) | (threads - 1);
      own = {key - thread_index(), work_.tiles * outline.parts,
             count_merge_jobs(cut, rows, params_.schedule), rows * outline.parts};
    }
    storage_.counts[thread_index()] = own;
    Counts before = storage_.earlier_rounds;
    sync_cta();

    int rank = first;
    ATTNJIT_NO_UNROLL
    for (int eight = 0; has_sequence && eight < count; eight += 8) {
      ATTNJIT_UNROLL
      for (int i = 0; i < 8; ++i) {
        const Counts other = storage_.counts[eight + i];
        const int goes_first = other.key > own.key ? 1 : 0;
        rank += goes_first;
        before.pieces += goes_first * other.pieces;
        before.jobs += goes_first * other.jobs;
        before.partial_rows += goes_first * other.partial_rows;
      }
    }

    if (!lengths_hold(has_sequence, first) || !has_sequence) return;
    if (rank == 0) *params_.schedule.counter = 0;
    cut.first_row = before.partial_rows;
    static_cast<PlanEntry*>(plan_.entries)[rank] = {sequence_, cut, before.pieces, before.jobs};
    const Counts after{0, before.pieces + own.pieces, before.jobs + own.jobs,
                       before.partial_rows + own.partial_rows};
    plan_.piece_ends[rank] = after.pieces;
    plan_.job_ends[rank] = after.jobs;
    if (rank == first + count - 1) storage_.earlier_rounds = after;
  }

  /// Waits for the kernel before this one, and reads the lengths again. Only now do faults count.
  ATTNJIT_INLINE bool lengths_hold(bool has_sequence, int first) const {
    wait_for_previous_kernel();
    if (has_sequence && Sequences<Traits>(params_)[first + thread_index()] != sequence_)
      storage_.is_stale = true;
    sync_cta();
    return !storage_.is_stale;
  }

  const Params& params_;
  const PlanParams& plan_;
  Sequences<Traits, false> sequences_;
  Storage& storage_ = shared_memory<Storage>();
  Sequence sequence_{};
  Work work_{};
};

template <class Traits>
ATTNJIT_INLINE void plan(const Params& params) {
  let_next_kernel_start();
  // Only a plan of one round can be checked before any of it is written, and only its lengths.
  if (params.schedule.plan.sequences > Traits::threads || Traits::bidirectional_ranges)
    wait_for_previous_kernel();
  Planner<Traits> planner(params);
  ATTNJIT_NO_UNROLL
  while (!planner.try_to_plan()) {
  }
}

}  // namespace attnjit::device::common
