// The warpgroup of the MLA loop that makes P. It holds Q in registers, since reading Q again for
// each block would take more of shared memory's time than the products take of the tensor cores'.
#pragma once

#include "attention/score_pipeline.hpp"
#include "kernels/hopper/mla/storage.hpp"
#include "kernels/hopper/scheduler.hpp"
#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper::mla {

template <class Traits>
class Scorer {
  using Shared = Storage<Traits>;
  using Element = typename Traits::Element;
  using Scores = WgmmaLayout<Traits::block_keys>;
  static constexpr int held_steps = Shared::qk_steps - Shared::spilled_steps;

 public:
  ATTNJIT_INLINE Scorer(const ForwardParams& params, Shared& storage, int warp)
      : params_(params),
        storage_(storage),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        factors_(storage.factors()),
        pipeline_(params),
        softmax_(params.score.scale_log2),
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
    pipeline_.enter(tile, {warp_ * Scores::warp_rows, (warp_ + 1) * Scores::warp_rows}, softmax_);
    hold_q();
    clear_rows_from(uniform(tile.sequence.kv_len) - last * Traits::block_keys);
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      // The loads run a ring ahead. Here the registers of S are free for the schedule.
      if (warp_ == 0 && index == max(steps - Shared::stages, 0)) queue_next();
      Fragment<Scores> s;
      start_qk(s);  // S = Q K^T
      // P V starts only behind this product, and so runs under this block's softmax.
      if (index > 0) release_factors();
      wgmma_wait<0>(s.values);
      pipeline_.modify_and_mask(tile, {last - index, Step::full}, s);
      const Rescale<2> rescale = softmax_.step(s, index == 0);  // S becomes P
      write_factors([&](int r) { return rescale.needed ? rescale.factor[r] : 1; });
      write_p(s);
    }
    release_factors();
    finish(tile);
  }

  ATTNJIT_INLINE void queue(typename Shared::TileCursor tiles, int number) const {
    push_tile(tiles, planned_piece<Traits, WarpLanes>(params_, number));
  }

  ATTNJIT_INLINE void queue_next() const {
    auto next = tiles_;
    next.advance();
    queue(next, draw_number(params_.schedule.counter));
  }

  /// Takes Q out of the ring, with the sign of the scale.
  ATTNJIT_INLINE void hold_q() {
    const auto& q = ring_.wait();
    const u32 first = q.piece(warp_ * Scores::warp_rows + lane_index() % 16, lane_index() / 16);
    const u32 signs = pack<Element>(params_.score.sign, params_.score.sign);
    const auto with_sign = [&](u32 pair) { return multiply_pairs<Element>(pair, signs); };
    ATTNJIT_UNROLL
    for (int i = Shared::qk_steps - 1; i >= 0; --i) {
      uint4 m = load_matrices<false>(q.stepped(first, i / 4, 0, i % 4 * 2));
      m = {with_sign(m.x), with_sign(m.y), with_sign(m.z), with_sign(m.w)};
      if (i >= held_steps) {
        storage_.spilled_q.store(i - held_steps, warp_, m);
      } else {
        q_[i][0] = m.x, q_[i][1] = m.y, q_[i][2] = m.z, q_[i][3] = m.w;
      }
    }
    fence_async_proxy();
    sync_warpgroup(0);
    ring_.pop(output_warps / warpgroup_warps);
  }

  /// Rows of V past a sequence's end may hold NaN, which a P of 0 would not cancel.
  ATTNJIT_INLINE void clear_rows_from(int row) {
    if (row >= Traits::block_keys) return;
    ring_.wait().clear_rows(row, thread_index(), warpgroup_threads);
    sync_warpgroup(0);
  }

  ATTNJIT_INLINE void start_qk(Fragment<Scores>& s) {
    const auto& k = ring_.wait();
    fence_gathered_rows<Traits>(params_);
    const auto keys = [&](int step) {
      return [&k, step](int /*key*/) { return k.column_operand(step); };
    };
    wgmma_begin();
    Traits::SpilledQkWgmma::assign(s.values, storage_.spilled_q.operand(0), keys(held_steps));
    ATTNJIT_UNROLL
    for (int i = 1; i < Shared::spilled_steps; ++i)
      Traits::SpilledQkWgmma::add(s.values, storage_.spilled_q.operand(i), keys(held_steps + i));
    ATTNJIT_UNROLL
    for (int i = 0; i < held_steps; ++i) Traits::QkWgmma::add(s.values, q_[i], keys(i));
    wgmma_commit();
  }

  ATTNJIT_INLINE void write_p(const Fragment<Scores>& s) {
    u32 p[Traits::block_keys / 16][4];
    Scores::template to_operand<Element>(s.values, p);
    const auto& slot = ring_.front();
    const u32 first = slot.piece(warp_ * Scores::warp_rows + lane_index() % 16, lane_index() / 16);
    sync_warpgroup(0);  // Each warp's product has read the columns that P replaces.
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::block_keys / 16; ++i) {
      store_matrices(slot.stepped(first, Shared::p_chunk, 0, 2 * i),
                     {p[i][0], p[i][1], p[i][2], p[i][3]});
    }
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
  int warp_;
  u32 q_[held_steps][4];
};

}  // namespace attnjit::device::hopper::mla
