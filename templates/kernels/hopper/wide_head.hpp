// The main loops for head dims above 256, where O is too wide for one warpgroup's registers. Two
// warpgroups share 64 rows. The leader computes each block's S and P, and hands P over. Then each
// multiplies P by its own half of V's columns. There is no intra-warpgroup overlap, because that
// would hold both of the two blocks that fit in shared memory, and leave none to load.
#pragma once

#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class WideHeadLeader {
  using Scores = WgmmaLayout<Traits::block_keys>;
  using Slot = Handover<Traits::block_keys>;

 public:
  ATTNJIT_INLINE WideHeadLeader(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        handover_(storage.handover()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp),
        pv_(params, storage) {}

  ATTNJIT_INLINE void run() {
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) { attend(tile); });
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    scorer_.start_first_qk(tile, softmax_, s_);  // S = Q K^T
    o_.clear();
    make_p(tile, 0, true);
    if constexpr (Traits::device_lengths) pv_.clear_v_from(scorer_.keys_left(tile), 0);
    add_pv({false, {}});
    ATTNJIT_NO_UNROLL
    for (int index = 1; index < scorer_.steps(); ++index) {
      scorer_.wait_for_k();
      scorer_.start_qk(s_);  // S = Q K^T
      add_pv(make_p(tile, index, false));
    }
    const RowTotals<2> totals = softmax_.finish();
    hand_over([&](Slot& slot, int thread) { slot.totals[thread] = totals; });
    pv_.template write<false>(tile, totals, o_);
  }

  /// Waits for S, and turns it into P in place.
  ATTNJIT_INLINE Rescale<2> make_p(const Tile& tile, int index, bool first) {
    const Step step = scorer_.template finish_qk<0>(tile, index, s_);
    scorer_.modify_and_mask(tile, step, s_);
    const Rescale<2> rescale = softmax_.step(s_, first);
    scorer_.drop_out(tile, step.block, s_);
    return rescale;
  }

  /// Hands P and the factors to the follower. Then rescales the leader's half of O, and adds P V.
  ATTNJIT_INLINE void add_pv(const Rescale<2>& rescale) {
    pv_.set_p(s_);
    hand_over([&](Slot& slot, int thread) {
      ATTNJIT_UNROLL
      for (int i = 0; i < Slot::steps; ++i) {
        const u32(&words)[4] = pv_.p[i];
        slot.p[i][thread] = {words[0], words[1], words[2], words[3]};
      }
      slot.factors[thread] =
          rescale.needed ? float2{rescale.factor[0], rescale.factor[1]} : float2{1, 1};
    });
    if (rescale.needed) o_.scale_rows(rescale.factor);
    pv_.start(o_);  // O += P V
    pv_.finish(o_);
  }

  template <class Write>
  ATTNJIT_INLINE void hand_over(Write write) {
    handover_.push([&](Slot& slot, Barrier& ready) {
      write(slot, thread_index());
      sync_warp();
      if (lane_index() == 0) ready.arrive();
    });
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  typename Storage<Traits>::HandoverCursor handover_;
  Fragment<Scores> s_;
  Softmax<Scores, 8, typename Traits::PvOperand> softmax_;
  Scorer<Traits> scorer_;
  PvProduct<Traits> pv_;
  Fragment<typename PvProduct<Traits>::Layout> o_;
};

template <class Traits>
class WideHeadFollower {
  using Product = PvProduct<Traits, typename Traits::FollowerPvWgmma, Traits::tile_columns>;
  using Slot = Handover<Traits::block_keys>;

 public:
  ATTNJIT_INLINE WideHeadFollower(const ForwardParams& params, Storage<Traits>& storage)
      : tiles_(storage.tiles()), handover_(storage.handover()), pv_(params, storage) {}

  ATTNJIT_INLINE void run() {
    ATTNJIT_NO_UNROLL
    for (; !uniform(tiles_.wait().is_end()); tiles_.pop()) {
      const Tile& tile = tiles_.front();
      o_.clear();
      ATTNJIT_NO_UNROLL
      for (int steps = uniform(step_count<Traits>(tile)); steps > 0; --steps) add_pv();
      const RowTotals<2> totals = handover_.wait().totals[twin()];
      release();
      pv_.template write<false>(tile, totals, o_);
    }
  }

 private:
  /// The leader's thread that has the same rows as this one.
  ATTNJIT_INLINE static int twin() { return thread_index() - warpgroup_threads; }

  ATTNJIT_INLINE void add_pv() {
    const auto& slot = handover_.wait();
    ATTNJIT_UNROLL
    for (int i = 0; i < Slot::steps; ++i) {
      const uint4 given = slot.p[i][twin()];
      u32(&words)[4] = pv_.p[i];
      words[0] = given.x, words[1] = given.y, words[2] = given.z, words[3] = given.w;
    }
    const float2 factors = slot.factors[twin()];
    release();
    if (any_lane(factors.x != 1 || factors.y != 1)) o_.scale_rows({factors.x, factors.y});
    pv_.start(o_);  // O += P V
    pv_.finish(o_);
  }

  ATTNJIT_INLINE void release() {
    sync_warp();
    handover_.pop();
  }

  typename Storage<Traits>::TileCursor tiles_;
  typename Storage<Traits>::HandoverCursor handover_;
  Product pv_;
  Fragment<typename Product::Layout> o_;
};

}  // namespace attnjit::device::hopper
