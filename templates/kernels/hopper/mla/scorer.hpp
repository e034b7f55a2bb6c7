// The warpgroup of the MLA loop that makes P. It also schedules the tiles.
#pragma once

#include "attention/score_pipeline.hpp"
#include "kernels/hopper/mla/narrow_products.hpp"
#include "kernels/hopper/mla/wide_products.hpp"
#include "kernels/hopper/scheduler.hpp"
#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper::mla {

template <class Traits>
class Scorer {
  using Shared = Storage<Traits>;
  using Element = typename Traits::Element;
  using Qk = Choose<is_narrow<Traits>, NarrowQk<Traits>, WideQk<Traits>>;
  using Scores = typename Qk::Layout;

 public:
  ATTNJIT_INLINE Scorer(const ForwardParams& params, Shared& storage, int warp)
      : params_(params),
        storage_(storage),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        factors_(storage.factors()),
        pipeline_(params),
        softmax_(params.score.scale_log2),
        qk_(storage, warp),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    wait_for_previous_kernel();
    if (warp_ == 0) queue(tiles_, cta_index());
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) { attend(tile); });
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    const int steps = uniform(tile.blocks.count);
    const int last = uniform(tile.blocks.last);
    softmax_.reset();
    pipeline_.enter(tile, {qk_.first_row(), qk_.first_row() + Scores::warp_rows}, softmax_);
    hold_q();
    if constexpr (!Traits::key_indices && !Traits::scaled_rows)
      clear_rows_from(uniform(tile.sequence.kv_len) - last * Traits::block_keys);
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      // The loads run a ring ahead. Here the registers of S are free for the schedule.
      if (warp_ == 0 && index == max(steps - Shared::stages, 0)) queue_next();
      Fragment<Scores> s;
      const auto& k = ring_.wait().k;
      if constexpr (!is_narrow<Traits> && !Traits::scaled_rows)
        fence_gathered_rows<Traits>(params_);
      qk_.start(s, k);  // S = Q K^T
      if (defers_pv<Traits> && index > 0) release_factors();
      qk_.finish(s);
      modify_and_mask(tile, last - index, s);
      const Rescale<2> rescale = softmax_.step(s, index == 0);  // S becomes P
      write_factors([&](int r) { return rescale.needed ? rescale.factor[r] : 1; });
      write_p(s);
      if constexpr (!defers_pv<Traits>) release_factors();
    }
    if constexpr (defers_pv<Traits>) release_factors();
    finish(tile);
  }

  ATTNJIT_INLINE void queue(typename Shared::TileCursor tiles, int number) const {
    if constexpr (Traits::key_indices) {
      if (lane_index() == 0) storage_.last_number = number;
      push_tile<Traits>(params_, tiles, even_piece<Traits>(params_, number));
    } else {
      push_tile<Traits>(params_, tiles, planned_piece<Traits, WarpLanes>(params_, number));
    }
  }

  ATTNJIT_INLINE void queue_next() const {
    auto next = tiles_;
    next.advance();
    queue(next, Traits::key_indices ? uniform(storage_.last_number) + cta_count()
                                    : draw_number(params_.schedule.counter));
  }

  /// Takes Q out of the ring, with the sign of the scale unless K's descale has that.
  ATTNJIT_INLINE void hold_q() {
    const auto& q = ring_.wait().k;
    const u32 first = q.piece(qk_.first_row() + lane_index() % 16, lane_index() / 16);
    const u32 signs = pack<Element>(params_.score.sign, params_.score.sign);
    const auto with_sign = [&](u32 pair) {
      return Traits::scaled_rows ? pair : multiply_pairs<Element>(pair, signs);
    };
    ATTNJIT_UNROLL
    for (int i = Shared::qk_steps - 1; i >= 0; --i) {
      const uint4 m = load_matrices<false>(q.stepped(first, i / 4, 0, i % 4 * 2));
      qk_.hold(i, {with_sign(m.x), with_sign(m.y), with_sign(m.z), with_sign(m.w)});
    }
    fence_async_proxy();
    sync_warpgroup(0);
    ring_.pop(output_warps / warpgroup_warps);
  }

  /// Rows of V past a sequence's end may hold NaN, which a P of 0 would not cancel.
  ATTNJIT_INLINE void clear_rows_from(int row) {
    if (row >= Traits::block_keys) return;
    ring_.wait().k.clear_rows(row, thread_index(), warpgroup_threads);
    sync_warpgroup(0);
  }

  /// The loaders have found the holes of key lists, beside which there is no other mask.
  ATTNJIT_INLINE void modify_and_mask(const Tile& tile, int block, Fragment<Scores>& s) const {
    if constexpr (!Traits::key_indices)
      return pipeline_.modify_and_mask(tile, {block, Step::full}, s);
    const u64 holes = storage_.holes[ring_.stage()].all;
    pipeline_.modify(tile, block, s);
    if (holes == 0) return;
    const u64 own = holes >> Scores::first_column();
    ATTNJIT_UNROLL
    for (int r = 0; r < Scores::rows; ++r) {
      s.for_row(r, [&](float& score, int j) {
        if ((own >> Scores::column(j) & 1) != 0) score = -infinity;
      });
    }
  }

  ATTNJIT_INLINE void write_p(const Fragment<Scores>& s) {
    constexpr int steps = Scores::slots / 4;
    u32 p[steps][4];
    Scores::template to_operand<Element>(s.values, p);
    const auto& to = ring_.front().pv.p;
    const u32 first = to.piece(qk_.first_row() + lane_index() % 16,
                               Scores::first_column() / 8 + lane_index() / 16);
    // Each warp's product must have read the columns that P replaces.
    if constexpr (Traits::head_dim > Traits::v_head_dim) sync_warpgroup(0);
    ATTNJIT_UNROLL
    for (int i = 0; i < steps; ++i)
      store_matrices(to.stepped(first, 0, 0, 2 * i), {p[i][0], p[i][1], p[i][2], p[i][3]});
    fence_async_proxy();
    ring_.advance();
  }

  template <class FactorOf>
  ATTNJIT_INLINE void write_factors(FactorOf factor_of) {
    auto& factors = factors_.wait_for_room();
    ATTNJIT_UNROLL
    for (int r = 0; r < Scores::rows; ++r) {
      if (Scores::first_column() == 0)
        factors.of_row[Scores::first_row() + Scores::row(r)] = factor_of(r);
    }
  }

  /// Lets the other warpgroups go on with the last factors, and with the P that they belong to.
  ATTNJIT_INLINE void release_factors() {
    sync_warp();
    factors_.publish();
  }

  ATTNJIT_INLINE void finish(const Tile& tile) {
    const RowTotals<2> totals = softmax_.finish();
    const Epilogue<Traits, Scores> epilogue(params_, tile, totals);
    write_factors([&](int r) { return epilogue.totals().inverse_sum[r]; });
    release_factors();
    epilogue.write_lse();
    raise_max_scores<Traits, Scores>(params_, tile, totals);
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  const ForwardParams& params_;
  Shared& storage_;
  typename Shared::TileCursor tiles_;
  typename Shared::SlotCursor ring_;
  typename Shared::FactorCursor factors_;
  ScorePipeline<Traits, Scores, WarpLanes> pipeline_;
  Softmax<Scores, 8, Element> softmax_;
  Qk qk_;
  int warp_;
};

}  // namespace attnjit::device::hopper::mla
