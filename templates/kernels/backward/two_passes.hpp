// Backward attention in two passes, which mirror each other. One holds keys and streams queries,
// for dK and dV; the other holds queries and streams keys, for dQ. That takes seven products in
// place of five, but no CTA adds to another's result, so the bits are the same in every run.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/records.hpp"
#include "attention/schedule/ragged.hpp"
#include "kernels/backward/partial_dkv.hpp"
#include "kernels/backward/prefetch.hpp"
#include "kernels/backward/rows.hpp"
#include "kernels/backward/score_gradient.hpp"
#include "kernels/tracer.hpp"

namespace attnjit::device {

/// A family gives `Operands<Traits, Columns>`, which is a held and a streamed matrix of that width:
///
/// - hold() and stream() start to bring rows in, and wait() ends that for all operands;
/// - multiply() gives held times streamed, transposed, as a fragment of `Scores`;
/// - add() adds such a fragment times a slice of the streamed columns to one of `Sums`;
/// - store() writes those. There are `slices`, and threads that share an S have one `owner`.
///
/// A kernel that `prefetches` also gives what Prefetch needs.
template <class Traits, template <class, int> class Operands>
class TwoPasses {
  static_assert(Traits::tile_rows == Traits::block_keys);
  /// Holds one of Q and K, and streams the other.
  using QkSide = Operands<Traits, Traits::head_dim>;
  using PvSide = Operands<Traits, Traits::v_head_dim>;  ///< Does the same with dO and V.
  using Scores = typename QkSide::Scores;
  using Visits = QueryIterator<Traits, WarpLanes>;

 public:
  ATTNJIT_INLINE TwoPasses(const BackwardParams& params, QkSide qk, PvSide pv,
                           float* statistics = nullptr)
      : params_(params), forward_(params.forward), qk_(qk), pv_(pv), prefetch_(statistics) {}

  ATTNJIT_INLINE void run() {
    Tracer<Traits> tracer(forward_);
    KeySchedule<Traits, WarpLanes> keys(params_);
    ATTNJIT_NO_UNROLL
    for (int number = cta_index();; number += cta_count()) {
      const KeyTile tile = keys.tile(number);
      if (tile.is_end()) break;
      const int part = keys.part(number);
      if constexpr (Traits::traced) tracer.start(tile, Visits(params_, tile, part, true).count());
      ATTNJIT_NO_UNROLL
      for (int slice = 0; slice < max(QkSide::slices, PvSide::slices); ++slice)
        compute_dk_dv(tile, part, slice);
      tracer.stop();
    }
    RaggedSchedule<Traits, WarpLanes> queries(forward_);
    ATTNJIT_NO_UNROLL
    for (int number = cta_index();; number += cta_count()) {
      const Tile tile = queries.tile(number);
      if (tile.is_end()) break;
      if (!is_in_round<Traits>(params_.round, tile.sequence)) continue;
      tracer.start(tile);
      ATTNJIT_NO_UNROLL
      for (int slice = 0; slice < QkSide::slices; ++slice) compute_dq(tile, slice);
      tracer.stop();
    }
  }

 private:
  ATTNJIT_INLINE void compute_dk_dv(const KeyTile& keys, int part, int slice) {
    sync_cta();
    qk_.hold(rows_of<Traits>(forward_.k, keys));
    pv_.hold(rows_of<Traits>(forward_.v, keys));
    Visits visits(params_, keys, part, true);
    for_each_stretch<Traits>(part, visits.count(), [&](Stretch stretch, int steps) {
      sum_stretch(keys, slice, visits, stretch, steps);
    });
  }

  ATTNJIT_INLINE void sum_stretch(const KeyTile& keys, int slice, Visits& visits, Stretch stretch,
                                  int steps) {
    using Layout = Transposed<Scores>;
    Fragment<typename QkSide::Sums> d_k{};
    Fragment<typename PvSide::Sums> d_v{};
    const auto work = [&](const Visit& visit) {
      const auto d_s = compute_d_s<Layout>(visit.tile, visit.step, false, [&](auto kept) {
        pv_.add(kept.template as<Scores>(), slice, d_v);  // dV += P^T dO
      });
      qk_.add(d_s, slice, d_k);  // dK += dS^T Q
    };
    if constexpr (Traits::prefetches) {
      const auto start = [&] {
        const Visit visit = visits.next();
        prefetch(forward_.q, params_.d_out, visit.tile, visit.tile);
        return visit;
      };
      prefetch_.for_each_step(steps, start, work, qk_, pv_);
    } else {
      ATTNJIT_NO_UNROLL
      for (; steps > 0; --steps) {
        const Visit visit = visits.next();
        stream(rows_of<Traits>(forward_.q, visit.tile), rows_of<Traits>(params_.d_out, visit.tile));
        work(visit);
      }
    }
    d_k.scale(params_.scale);
    d_v.scale(d_v_scale<Traits>(params_));
    qk_.wait();  // With no step, the held rows are still on their way.
    if constexpr (Traits::splits_sums) {
      static_assert(QkSide::slices == 1 && PvSide::slices == 1);
      const PartialDkv<Traits> partial(params_, keys, stretch);
      partial.write_d_k(d_k);
      partial.write_d_v(d_v);
    } else {
      qk_.store(d_k, slice, rows_of<Traits>(params_.d_k, keys));
      pv_.store(d_v, slice, rows_of<Traits>(params_.d_v, keys));
    }
  }

  ATTNJIT_INLINE void compute_dq(const Tile& tile, int slice) {
    Fragment<typename QkSide::Sums> d_q{};
    sync_cta();
    qk_.hold(rows_of<Traits>(forward_.q, tile));
    pv_.hold(rows_of<Traits>(params_.d_out, tile));
    BlockIterator<Traits, WarpLanes> visits(forward_, tile);
    const int count = Record::exists(tile) ? visits.count() : 0;
    if constexpr (Traits::prefetches) {
      const auto start = [&] {
        const Step step = visits.next();
        prefetch(forward_.k, forward_.v, KeyTile{tile.sequence, tile.kv_head, step.block}, tile);
        return step;
      };
      const auto work = [&](Step step) {
        qk_.add(d_s_for_dq(tile, step, slice), slice, d_q);  // dQ += dS K
      };
      prefetch_.for_each_step(count, start, work, qk_, pv_);
    } else {
      ATTNJIT_NO_UNROLL
      for (int steps = count; steps > 0; --steps) {
        const Step step = visits.next();
        const KeyTile keys{tile.sequence, tile.kv_head, step.block};
        stream(rows_of<Traits>(forward_.k, keys), rows_of<Traits>(forward_.v, keys));
        qk_.add(d_s_for_dq(tile, step, slice), slice, d_q);  // dQ += dS K
      }
    }
    d_q.scale(params_.scale);
    qk_.wait();
    qk_.store(d_q, slice, d_q_rows<Traits>(params_, tile));
  }

  ATTNJIT_INLINE void stream(const Rows& qk, const Rows& pv) {
    sync_cta();
    qk_.stream(qk);
    pv_.stream(pv);
    qk_.wait();
    sync_cta();
  }

  template <class Streamed>
  ATTNJIT_INLINE void prefetch(const TensorRef& qk, const TensorRef& pv, const Streamed& streamed,
                               const Tile& queries) {
    qk_.stream(rows_of<Traits>(qk, streamed));
    pv_.stream(rows_of<Traits>(pv, streamed));
    prefetch_.start_statistics(Record(params_, queries));
  }

  ATTNJIT_INLINE Fragment<Scores> d_s_for_dq(const Tile& tile, Step step, int slice) {
    return compute_d_s<Scores>(tile, step, slice == 0 && QkSide::owner(), [](auto) {});
  }

  /// Works out a step's dS, and calls use_p(P) on the way.
  template <class Layout, class UseP>
  ATTNJIT_INLINE Fragment<Scores> compute_d_s(const Tile& tile, Step step, bool owns, UseP use_p) {
    const Record record(params_, tile);
    ScoreGradient<Traits, Layout> gradient(params_, tile, step);
    auto p = qk_.multiply().template as<Layout>();  // S = Q K^T
    gradient.recompute_p(
        p, is_at_edge<Traits>(forward_, tile, step.block),
        by_row<Layout>(Traits::prefetches ? prefetch_.lse_log2() : record.lse_log2()));
    use_p(gradient.kept(p));
    auto d_p = pv_.multiply().template as<Layout>();  // dP = dO V^T
    const float* deltas = Traits::prefetches ? prefetch_.deltas() : record.deltas();
    gradient.to_d_s(p, d_p, by_row<Layout>(deltas), owns);
    return d_p.template as<Scores>();
  }

  const BackwardParams& params_;
  const ForwardParams& forward_;
  QkSide qk_;
  PvSide pv_;
  Prefetch<Traits> prefetch_;
};

}  // namespace attnjit::device
