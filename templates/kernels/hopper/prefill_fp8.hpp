// The main loop for an FP8 P and V, with two-level accumulation. The tensor cores keep only 14 bits
// of an FP8 sum, so a long one would lose its later terms. Each block's P V therefore starts from
// zero, and is then added to O in fp32.
//
// P V borrows the registers of S, so there is no intra-warpgroup overlap. long_fp8.hpp has that,
// but needs a copy of V, and its sums are too coarse for an LSE. Softmax bounds this loop, and
// neither a third warpgroup nor another order of its steps is faster.
#pragma once

#include "kernels/hopper/fp8_softmax.hpp"
#include "kernels/hopper/ping_pong.hpp"
#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper {

/// O += block_scale * P V, a slice of the columns at a time. One slice is added while the next
/// runs.
template <class Traits>
class TwoLevelPvProduct {
  using Wgmma = typename Traits::PvWgmma;
  using ScoreLayout = WgmmaLayout<Traits::block_keys>;
  using SliceLayout = WgmmaLayout<Wgmma::columns>;
  static constexpr int steps = Traits::block_keys / wgmma_depth<typename Traits::PvOperand>;
  static constexpr int slices = ceil_div(Traits::v_head_dim, Wgmma::columns);

 public:
  using Layout = WgmmaLayout<Traits::v_head_dim>;

  ATTNJIT_INLINE explicit TwoLevelPvProduct(Storage<Traits>& storage) : v_(storage.v()) {}

  ATTNJIT_INLINE void wait_for_v() { v_.wait(); }

  ATTNJIT_INLINE void clear_v_from(int row, int warp) { clear_v_rows<Traits>(v_, row, warp); }

  ATTNJIT_INLINE void set_p(const Fragment<ScoreLayout>& p) {
    ScoreLayout::template to_operand<typename Traits::PvOperand>(p.values, p_);
  }

  ATTNJIT_INLINE void add(const float (&block_scale)[Layout::rows], Fragment<Layout>& o) {
    Fragment<SliceLayout> products[2];
    start(0, products[0]);
    ATTNJIT_UNROLL
    for (int slice = 0; slice + 1 < slices; ++slice) {
      start(slice + 1, products[(slice + 1) % 2]);
      wgmma_wait<1>(products[slice % 2].values);
      accumulate(slice, products[slice % 2], block_scale, o);
    }
    wgmma_wait<0>(products[(slices - 1) % 2].values);
    v_.pop();
    accumulate(slices - 1, products[(slices - 1) % 2], block_scale, o);
  }

 private:
  ATTNJIT_INLINE void start(int slice, Fragment<SliceLayout>& product) {
    const auto values = [&](int step) {
      return [=, this](int column) {
        return v_.front().fixed_column_operand(step, slice * Wgmma::columns + column);
      };
    };
    wgmma_begin();
    Wgmma::assign(product.values, p_[0], values(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < steps; ++i) Wgmma::add(product.values, p_[i], values(i));
    wgmma_commit();
  }

  ATTNJIT_INLINE static void accumulate(int slice, Fragment<SliceLayout>& product,
                                        const float (&block_scale)[Layout::rows],
                                        Fragment<Layout>& o) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      product.for_row(r, [&](float x, int j) {
        const int slot = slice * SliceLayout::slots + j;
        if (slot < Layout::slots) o(r, slot) = fma(x, block_scale[r], o(r, slot));
      });
    }
  }

  typename Storage<Traits>::VCursor v_;
  u32 p_[steps][4];
};

template <class Traits>
class Fp8PrefillLoop {
  using Scores = WgmmaLayout<Traits::block_keys>;

 public:
  ATTNJIT_INLINE Fp8PrefillLoop(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp),
        pv_(storage),
        ping_pong_(warp / warpgroup_warps),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) { attend(tile); });
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    ping_pong_.wait();
    scorer_.start_first_qk(tile, softmax_, s_);  // S = Q K^T
    if constexpr (Traits::device_lengths) pv_.clear_v_from(scorer_.keys_left(tile), warp_);
    o_.clear();
    ATTNJIT_NO_UNROLL
    for (int index = 0;; ++index) {
      pv_.wait_for_v();
      const Step step = scorer_.template finish_qk<0>(tile, index, s_);
      scorer_.modify_and_mask(tile, step, s_);
      ping_pong_.pass();  // The assembler would move a later barrier into the exponentials.
      softmax_.update_max(s_, [&](const float (&factors)[2]) { o_.scale_rows(factors); });
      // The next three hold no branch, so they can all run under the exponentials.
      softmax_.exponentiate(s_);  // S becomes P
      pv_.set_p(s_);
      pv_.add(softmax_.block_scale, o_);  // O += block_scale * P V

      if (index + 1 == scorer_.steps()) break;
      ping_pong_.wait();
      scorer_.wait_for_k();
      scorer_.start_qk(s_);  // S = Q K^T, for the next block
    }
    write_tile<Traits, 0>(params_, tile, softmax_.finish(), o_, [] {});
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  Fragment<Scores> s_;
  Fp8Softmax<Scores> softmax_;
  Scorer<Traits> scorer_;
  TwoLevelPvProduct<Traits> pv_;
  PingPong<Traits> ping_pong_;
  Fragment<typename TwoLevelPvProduct<Traits>::Layout> o_;
  int warp_;
};

}  // namespace attnjit::device::hopper
