// Backward attention in one pass of five products. A CTA holds a block of keys with their dK and
// dV, streams the queries past them, and adds each tile's partial dQ to an fp32 accumulator in the
// workspace, in whatever order the CTAs come. P and dS go through shared memory, so each product is
// divided among the warps as suits it.
#pragma once

#include "attention/backward/records.hpp"
#include "kernels/backward/partial_dkv.hpp"
#include "kernels/backward/rows.hpp"
#include "kernels/backward/score_gradient.hpp"
#include "kernels/tracer.hpp"
#include "kernels/warp/copy.hpp"
#include "kernels/warp/shared_product.hpp"

namespace attnjit::device::warp {

template <class Traits>
class OnePass {
  using Element = typename Traits::Element;
  using Unit = typename Traits::PvUnit;
  using Visits = QueryIterator<Traits, WarpLanes>;
  static constexpr int rows = Traits::tile_rows;
  static constexpr int keys = Traits::block_keys;
  using Scores = SharedProduct<Traits, rows, keys, keys>;
  using Dq = DqProduct<Traits>;
  using Dk = SharedProduct<Traits, keys, Traits::head_dim>;
  using Dv = SharedProduct<Traits, keys, Traits::v_head_dim>;
  static constexpr int twins = Scores::Shape::twins;
  /// A burst of atomics would hold up the loads of operands, so they are spread over the next S.
  /// In the least tiles, its steps are too short for that to pay.
  static constexpr bool spreads_atomics = rows >= 64;

  struct Tiles {
    PaddedTile<Unit, keys, Dk::Shape::padded> k;
    PaddedTile<Unit, keys, Dv::Shape::padded> v;
    PaddedTile<Unit, rows, Dk::Shape::padded> q;
    PaddedTile<Unit, rows, Dv::Shape::padded> d_out;
    PaddedTile<Unit, rows, keys> p, d_s;
  };
  struct WithShares : Tiles {
    Shares<Scores, Traits::threads, twins> s_shares, d_p_shares;
  };
  using Shared = Choose<(twins > 1), WithShares, Tiles>;

 public:
  ATTNJIT_INLINE explicit OnePass(const BackwardParams& params)
      : params_(params), forward_(params.forward), shared_(shared_memory<Shared>()) {
    static_assert(sizeof(Shared) <= Traits::shared_bytes);
  }

  ATTNJIT_INLINE void run() {
    Tracer<Traits> tracer(forward_);
    KeySchedule<Traits, WarpLanes> schedule(params_);
    ATTNJIT_NO_UNROLL
    for (int number = cta_index();; number += cta_count()) {
      const KeyTile tile = schedule.tile(number);
      if (tile.is_end()) return;
      const int part = schedule.part(number);
      Visits visits(params_, tile, part, true);
      const int steps = visits.count();
      tracer.start(tile, steps);
      sync_cta();
      load<Traits::head_dim>(shared_.k, forward_.k, tile);
      load<Traits::v_head_dim>(shared_.v, forward_.v, tile);
      for_each_stretch<Traits>(part, steps, [&](Stretch stretch, int count) {
        sum_stretch(tile, visits, stretch, count);
      });
      tracer.stop();
    }
  }

 private:
  /// A step's dQ that has yet to be added to its record.
  struct PartialDq {
    Fragment<Dq> sums{};
    float* record = nullptr;

    ATTNJIT_INLINE void operator()(int part, int parts) const {
      constexpr int width = Traits::atomic_floats;
      ATTNJIT_UNROLL
      for (int i = 0; i < sums.size; i += width) {
        if (i * parts / sums.size == part && record != nullptr)
          atomic_add<width>(record + dq_accum_place<Traits>(i), sums.values + i);
      }
    }
  };

  ATTNJIT_INLINE void sum_stretch(const KeyTile& tile, Visits& visits, Stretch stretch, int steps) {
    Fragment<Dk> d_k{};
    Fragment<Dv> d_v{};
    PartialDq d_q;
    Visit visit{};
    if (steps > 0) load_queries(visit = visits.next());
    ATTNJIT_NO_UNROLL
    for (; steps > 0; --steps) {
      if constexpr (spreads_atomics) {
        share_p_and_d_s(visit, d_q);
      } else {
        share_p_and_d_s(visit, Idle{});
      }
      sync_cta();
      Dv::template add<rows, Terms::both>(d_v.values, shared_.p, shared_.d_out);  // dV += P^T dO
      Dk::template add<rows, Terms::both>(d_k.values, shared_.d_s, shared_.q);    // dK += dS^T Q
      d_q = {{}, Record(params_, visit.tile).dq_accum()};
      if (steps > 1) visit = visits.next();
      sync_cta();
      if (steps > 1) load_queries(visit);
      Dq::template add<keys, Terms::right>(d_q.sums.values, shared_.d_s, shared_.k);  // dQ = dS K
      if constexpr (!spreads_atomics) d_q(0, 1);
    }
    if constexpr (spreads_atomics) d_q(0, 1);
    Unit::wait_for_copies();  // With no step, the keys are still on their way.
    d_k.scale(params_.scale);
    d_v.scale(d_v_scale<Traits>(params_));
    if constexpr (Traits::splits_sums) {
      const PartialDkv<Traits> partial(params_, tile, stretch);
      partial.write_d_k(d_k);
      partial.write_d_v(d_v);
    } else {
      rows_of<Traits>(params_.d_k, tile).template write<Element>(d_k);
      rows_of<Traits>(params_.d_v, tile).template write<Element>(d_v);
    }
  }

  /// P is stored only after the product for dP, so that its exponentials can run under that.
  ATTNJIT_INLINE void share_p_and_d_s(const Visit& visit, const auto& add_last_d_q) {
    const Record record(params_, visit.tile);
    const auto lse_log2 = by_row<Scores, true>(record.lse_log2());
    const auto deltas = by_row<Scores, true>(record.deltas());
    const bool at_edge = is_at_edge<Traits>(forward_, visit.tile, visit.step.block);
    ScoreGradient<Traits, Scores> gradient(params_, visit.tile, visit.step);
    Unit::wait_for_copies();
    sync_cta();
    Fragment<Scores> p{};  // S = Q K^T
    Scores::template add<Traits::head_dim, Terms::neither>(p.values, shared_.q, shared_.k,
                                                           add_last_d_q);
    if constexpr (twins == 1) gradient.recompute_p(p, at_edge, lse_log2);
    Fragment<Scores> d_p{};  // dP = dO V^T
    Scores::template add<Traits::v_head_dim, Terms::neither>(d_p.values, shared_.d_out, shared_.v);
    if constexpr (twins > 1) {
      shared_.s_shares.put(p);
      shared_.d_p_shares.put(d_p);
      sync_cta();
      if (Scores::twin() > 0) return;
      p = shared_.s_shares.sum();
      d_p = shared_.d_p_shares.sum();
      gradient.recompute_p(p, at_edge, lse_log2);
    }
    Scores::share(gradient.kept(p).values, shared_.p);
    gradient.to_d_s(p, d_p, deltas, true);  // dS = P (dP - delta)
    Scores::share(d_p.values, shared_.d_s);
  }

  ATTNJIT_INLINE void load_queries(const Visit& visit) {
    load<Traits::head_dim>(shared_.q, forward_.q, visit.tile);
    load<Traits::v_head_dim>(shared_.d_out, params_.d_out, visit.tile);
  }

  template <int Columns, class Tile>
  ATTNJIT_INLINE static void load(Tile& to, const TensorRef& tensor, const auto& tile) {
    RowCopy<Traits, Element, Columns, Tile>().start_rows(to, rows_of<Traits>(tensor, tile));
  }

  const BackwardParams& params_;
  const ForwardParams& forward_;
  Shared& shared_;
};

}  // namespace attnjit::device::warp
