// The main loop of the backward kernel's two consumer warpgroups. Each piece of arithmetic runs
// under a product that does not need it: P's exponentials under dP, dS under dV, and the writing of
// dQ under dK. Starting dK before the warpgroups meet is no faster.
#pragma once

#include "kernels/backward/score_gradient.hpp"
#include "kernels/hopper/backward/dq_reducer.hpp"
#include "kernels/hopper/backward/products.hpp"
#include "kernels/tracer.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class BackwardConsumer {
  using Element = typename Traits::Element;
  using Shared = BackwardStorage<Traits>;
  using Products = BackwardProducts<Traits>;
  using Rounded = typename Products::Rounded;
  using Scores = typename Products::ScoreLayout;
  using DkWgmma = typename Traits::DkWgmma;
  using DvWgmma = typename Traits::DvWgmma;
  using DkLayout = typename Products::template DkvLayout<DkWgmma>;
  using DvLayout = typename Products::template DkvLayout<DvWgmma>;
  /// The LSE and deltas of a step are loaded ahead if there are registers for them.
  static constexpr bool loads_ahead = Scores::rows <= 16 && !Traits::alibi;

 public:
  ATTNJIT_INLINE BackwardConsumer(const BackwardParams& params, Shared& storage, int warp)
      : params_(params),
        storage_(storage),
        keys_(storage.key_ring()),
        queries_(storage.query_ring()),
        used_queries_(storage.query_ring()),
        products_(warp),
        dq_writer_(params, storage, warp) {}

  ATTNJIT_INLINE void run() {
    const KeyNote& note = storage_.key_note;
    Tracer<Traits> tracer(params_.forward);
    ATTNJIT_NO_UNROLL
    for (keys_.wait(); !uniform(note.tile.is_end()); keys_.wait()) {
      tracer.start(note.tile, note.steps);
      d_k_.clear();
      d_v_.clear();
      clear_rows_from<Traits::block_keys>(keys_.front(), keys_left(note.tile));
      const int steps = uniform(note.steps);
      ATTNJIT_NO_UNROLL
      for (int index = 0; index < steps; ++index) step(index == 0);
      if constexpr (Traits::overlaps_steps) finish_step<0>(steps > 0);
      const KeyTile tile = note.tile;
      const Stretch stretch = Traits::splits_sums ? note.stretch : Stretch{};
      sync_warp();
      keys_.pop();
      write(tile, stretch);
      tracer.stop();
    }
  }

 private:
  /// A load from shared memory queues behind the products that were started before it. So the LSE
  /// and the deltas are each loaded before the product under which they are used.
  ATTNJIT_INLINE void step(bool first) {
    const auto& keys = keys_.front();
    auto& queries = queries_.wait();
    const auto& note = storage_.query_notes[queries_.stage()];
    const Tile& tile = note.visit.tile;
    const bool at_edge = note.at_edge;
    float* const dq_accum = note.destination.dq_accum;
    clear_rows_from<Traits::tile_rows>(queries, tile.sequence.q_len - tile.first_query);
    auto& shared = storage_.d_s_and_p[steps_done_ % 2];
    auto& shared_d_s = shared[0];
    auto& shared_p = shared[Shared::shares_p ? 1 : 0];

    Fragment<Scores> p;
    Fragment<Scores> d_p;
    products_.template start_scores<Traits::head_dim>(p, keys.qk, queries.qk);  // S^T = K Q^T
    if (Traits::overlaps_steps && !first) finish_step<1>(true);
    const auto lse_log2 = by_row<Scores, loads_ahead>(note.lse_log2);
    products_.template start_scores<Traits::v_head_dim>(d_p, keys.pv, queries.pv);  // dP^T = V dO^T
    ScoreGradient<Traits, Scores> gradient(params_, tile, note.visit.step);
    wgmma_wait<1>(p.values);
    gradient.recompute_p(p, at_edge, lse_log2);

    const auto start_dv = [&](const Rounded& kept_p) {  // dV += P^T dO
      products_.template start_dkv<DvWgmma>(d_v_, kept_p, shared_p, queries.pv);
    };
    const auto deltas = by_row<Scores, loads_ahead>(note.deltas);
    const Rounded kept_p(gradient.kept(p));
    if constexpr (Shared::shares_p) products_.share(kept_p, shared_p);
    if constexpr (Traits::early_dv) start_dv(kept_p);
    wgmma_wait<Traits::early_dv ? 1 : 0>(d_p.values);
    gradient.to_d_s(p, d_p, deltas, true);  // dS = P (dP - delta)
    const Rounded d_s(d_p);
    products_.share(d_s, shared_d_s);
    fence_async_proxy();
    if constexpr (!Traits::early_dv && !Shared::shares_p) start_dv(kept_p);
    sync_consumers();

    Fragment<DqLayout<Traits>> d_q;
    products_.start_dq(d_q, shared_d_s, keys.qk);  // dQ = dS K, over this block's keys
    if constexpr (Shared::shares_p) start_dv(kept_p);
    products_.template start_dkv<DkWgmma>(d_k_, d_s, shared_d_s, queries.qk);  // dK += dS^T Q
    dq_writer_.await(note.destination, steps_done_);
    wgmma_wait<Shared::shares_p ? 2 : 1>(d_q.values);
    dq_writer_.write(d_q, dq_accum, queries_.stage());
    queries_.advance();
    ++steps_done_;
    if constexpr (!Traits::overlaps_steps) finish_step<0>(true);
  }

  /// Waits for dK and dV, and frees the queries of the step before, if there `was_one`.
  template <int LaterProducts>
  ATTNJIT_INLINE void finish_step(bool was_one) {
    wgmma_wait<LaterProducts>(d_k_.values);
    pin(d_v_.values);
    if (was_one) used_queries_.pop();
  }

  ATTNJIT_INLINE static void sync_consumers() { sync_named<consumer_threads>(1); }

  ATTNJIT_INLINE static int keys_left(const KeyTile& tile) {
    return tile.sequence.kv_len - tile.block * Traits::block_keys;
  }

  /// Rows past a sequence's end may hold NaN, which a P of 0 would not cancel.
  template <int Rows, class Pair>
  ATTNJIT_INLINE static void clear_rows_from(Pair& pair, int row) {
    if (!Traits::device_lengths || row >= Rows) return;
    pair.qk.clear_rows(row, thread_index(), consumer_threads);
    pair.pv.clear_rows(row, thread_index(), consumer_threads);
    sync_consumers();
  }

  ATTNJIT_INLINE void write(const KeyTile& tile, Stretch stretch) {
    const Origin origin = tile.sequence.kv;
    const auto rows_of = [&](const TensorRef& tensor) {
      return [&](int row) {
        return tensor.row<Element>(origin.batch, origin.row + tile.block * Traits::block_keys + row,
                                   tile.kv_head);
      };
    };
    d_k_.scale(params_.scale);
    d_v_.scale(d_v_scale<Traits>(params_));
    if constexpr (Traits::splits_sums) {
      PartialDkv<Traits>(params_, tile, stretch).write(d_k_, d_v_);
    } else {
      DkLayout::template store<Traits::head_dim>(d_k_.values, keys_left(tile),
                                                 rows_of(params_.d_k));
      DvLayout::template store<Traits::v_head_dim>(d_v_.values, keys_left(tile),
                                                   rows_of(params_.d_v));
    }
  }

  const BackwardParams& params_;
  Shared& storage_;
  typename Shared::KeyCursor keys_;
  typename Shared::QueryCursor queries_;
  typename Shared::QueryCursor used_queries_;
  Products products_;
  DqWriter<Traits> dq_writer_;
  Fragment<DkLayout> d_k_;
  Fragment<DvLayout> d_v_;
  u32 steps_done_ = 0;
};

}  // namespace attnjit::device::hopper
