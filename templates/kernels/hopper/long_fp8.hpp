// The main loop for long prefill with an FP8 P and V. As in prefill.hpp, a block's Q K^T starts
// together with the P V of the block before. V was transposed beforehand (transpose_v.hpp).
//
// The tensor cores keep only 14 bits of an FP8 sum, so they sum just a stretch of eight blocks.
// That is then folded into an O in shared memory, and the next stretch takes a new reference.
#pragma once

#include "kernels/hopper/long_fp8/folded_pv.hpp"
#include "kernels/hopper/long_fp8/held_q.hpp"
#include "kernels/hopper/long_fp8/plain_blocks.hpp"
#include "kernels/hopper/long_fp8/scores.hpp"
#include "kernels/hopper/long_fp8/softmax.hpp"
#include "kernels/hopper/ping_pong.hpp"
#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class LongFp8Loop {
  using Scores = WgmmaLayout<Traits::block_keys>;
  using P = Fp8Operand<Traits::block_keys>;
  static constexpr int stretch_blocks = 8;
  /// A narrow O leaves registers for a second P, which is made under the first one's product.
  static constexpr bool is_roomy = Traits::v_head_dim <= 128;
  static constexpr bool holds_queries = Traits::holds_queries;
  using QkOfLoop = Choose<holds_queries, HeldQProduct<Traits>, QkProduct<Traits>>;
  using Sum = Choose<holds_queries && is_same<typename Traits::QkOperand, int8>, int, float>;
  /// That takes registers, which a wide Q or a busy producer does not leave.
  static constexpr bool finds_plain_blocks =
      is_roomy && Traits::consumer_registers - Traits::head_dim / 8 >= 216;
  /// Other kernels meet few blocks that are not plain, and search them all.
  static constexpr bool may_lack_plain_blocks =
      !finds_plain_blocks || Traits::block_descales || changes_scores<Traits>;

 public:
  ATTNJIT_INLINE LongFp8Loop(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp),
        plain_(params, warp),
        pv_(storage),
        ping_pong_(warp / warpgroup_warps),
        warpgroup_(warp / warpgroup_warps) {}

  ATTNJIT_INLINE void run() {
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) { attend(tile); });
  }

 private:
  /// The block of keys whose scores are in S.
  struct Block {
    Step step;
    bool is_plain;
  };

  ATTNJIT_INLINE void attend(const Tile& tile) {
    sum_blocks(tile);
    auto o = pv_.whole_o();
    write_tile<Traits, 0>(params_, tile, softmax_.finish(pv_.sums()), o, [] {});
  }

  ATTNJIT_INLINE void sum_blocks(const Tile& tile) {
    P p;
    P spare;
    P& other = is_roomy ? spare : p;
    first_block(tile, p);
    ATTNJIT_NO_UNROLL
    for (int index = 1; index < scorer_.steps(); ++index) {
      if constexpr (is_roomy) {
        next_block(tile, index, p, other);
        if (++index == scorer_.steps()) return last_product(other);
      }
      if (starts_stretch(index)) {
        next_stretch(tile, index, other, p);
      } else {
        next_block(tile, index, other, p);
      }
    }
    last_product(p);
  }

  /// The warpgroups fold at different times, so that one's products run under the other's fold.
  ATTNJIT_INLINE bool starts_stretch(int index) const {
    return (index + stretch_blocks / 2 * warpgroup_) % stretch_blocks == 0;
  }

  ATTNJIT_INLINE void first_block(const Tile& tile, P& p) {
    scorer_.start_first_qk(tile, softmax_, s_);  // S = Q K^T
    if constexpr (finds_plain_blocks) plain_.enter(tile);
    pv_.clear();
    const bool is_plain = enter_block();
    const Block block{scorer_.template finish_qk<0>(tile, 0, s_), is_plain};
    modify_and_mask(tile, block);
    search(block, true);
    softmax_.weigh(s_, p);
  }

  ATTNJIT_INLINE void next_block(const Tile& tile, int index, P& last, P& p) {
    const Block block = multiply(tile, index, last);
    const bool searches = softmax_.wants_search();
    Rescale<Scores::rows> rescale{};
    if constexpr (is_roomy) {
      // Most blocks are plain and keep their references, and one branch takes them past all else.
      if (searches || !block.is_plain || !softmax_.try_to_weigh(s_.converted(), p)) {
        modify_and_mask(tile, block);
        if (searches || block.is_plain || !may_lack_plain_blocks || !softmax_.try_to_weigh(s_, p)) {
          rescale = search(block, false);
          softmax_.weigh(s_, p);
        }
      }
      pv_.finish(last);  // The branch keeps this wait behind the weights.
    } else {
      modify_and_mask(tile, block);
      if (searches) rescale = search(block, false);
      pv_.finish(last);  // Until now, that product reads P.
      if (!softmax_.try_to_weigh(s_, p) && !searches) {
        rescale = search(block, false);
        softmax_.weigh(s_, p);
      }
    }
    if (rescale.needed) pv_.rescale(rescale.factor);
  }

  /// Takes a stretch's first block. No branch parts the fold from the weights, which so fill its
  /// waits for shared memory.
  ATTNJIT_INLINE void next_stretch(const Tile& tile, int index, P& last, P& p) {
    const Block block = multiply(tile, index, last);
    modify_and_mask(tile, block);
    const Rescale<Scores::rows> rescale = search(block, true);
    pv_.finish(last);
    pv_.fold(rescale.factor);
    softmax_.weigh(s_, p);
  }

  /// Returns when S is ready, and P V runs on.
  ATTNJIT_INLINE Block multiply(const Tile& tile, int index, const P& last) {
    scorer_.wait_for_k();
    ping_pong_.wait();
    scorer_.start_qk(s_);  // S = Q K^T
    const bool is_plain = enter_block();
    pv_.start(last);  // O += P V, for the block before
    ping_pong_.pass();
    return {scorer_.template finish_qk<1>(tile, index, s_), is_plain};
  }

  ATTNJIT_INLINE void last_product(P& p) {
    pv_.start(p);  // O += P V
    pv_.finish(p);
    // One lane has freed the slot. If the others met it only where the loop's exits join, the
    // assembler would take the loop for divergent, and keep nothing in uniform registers.
    sync_warp();
  }

  /// Tells whether the block is plain.
  ATTNJIT_INLINE bool enter_block() {
    const bool is_plain = finds_plain_blocks && plain_.next();
    softmax_.enter_block(plain_.descale().at);
    return is_plain;
  }

  ATTNJIT_INLINE void modify_and_mask(const Tile& tile, Block block) {
    if (block.is_plain) return;
    // This makes the load in Scorer::finish_qk() a dead one, so a plain block never waits for it.
    if constexpr (finds_plain_blocks) scorer_.prepare_block(tile, block.step.block);
    s_.convert();
    softmax_.enter_block(scorer_.modify_and_mask_leaving_descale(tile, block.step, s_).at);
  }

  ATTNJIT_INLINE Rescale<Scores::rows> search(Block block, bool start) {
    return softmax_.search(s_, s_.row_max(!block.is_plain), start);
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  ScoreBlock<Scores, Sum> s_;
  StretchSoftmax<Scores, Traits::fast_softmax> softmax_;
  Scorer<Traits, QkOfLoop> scorer_;
  PlainBlocks<Traits, Scores> plain_;
  FoldedPvProduct<Traits> pv_;
  PingPong<Traits> ping_pong_;
  int warpgroup_;
};

}  // namespace attnjit::device::hopper
