// Hopper's usual main loop, in which each consumer warpgroup has 64 rows of its own. It serves
// prefill with a 16-bit P, and the decode that sliced-K does not take.
//
// A block's Q K^T starts together with the P V of the block before (intra-warpgroup overlap), and
// its softmax runs under the other warpgroups' products (ping-pong). Carrying the overlap on into
// the next tile is no faster, and nor is holding Q in registers.
#pragma once

#include "kernels/hopper/ping_pong.hpp"
#include "kernels/hopper/scorer.hpp"
#include "kernels/hopper/speculative_softmax.hpp"
#include "kernels/hopper/tiling.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class PrefillLoop {
  using Scores = WgmmaLayout<Traits::block_keys>;
  using PvOperand = typename Traits::PvOperand;
  /// A stale row max takes registers, which a tree mask does not leave beside a wide O.
  static constexpr bool true_max = Traits::tree && Traits::v_head_dim > 128;
  /// P may grow to 2^headroom. bf16 has the range for more, but the sums in O need some of it too.
  static constexpr int range = is_same<PvOperand, fp16> ? 15 : 48;
  static constexpr int headroom = true_max ? 0 : range;
  /// The rarer masks need the registers that speculation takes, as does a block mask beside these.
  static constexpr bool speculates =
      !Traits::leading_keys && !Traits::tree &&
      !(Traits::sparse && (Traits::batch_invariant || Traits::biased));
  /// A second loop takes registers too, which a wide O or three warpgroups' long blocks have taken.
  static constexpr bool has_spare_registers =
      Traits::v_head_dim <= 128 && Traits::warpgroups * Traits::block_keys <= 256;
  static constexpr bool has_loop_for_full_blocks =
      speculates && Traits::reads_mask_bits && has_spare_registers;
  using Speculative = SpeculativeSoftmax<Scores, headroom, PvOperand, speculates>;

 public:
  ATTNJIT_INLINE PrefillLoop(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp),
        pv_(params, storage),
        ping_pong_(warp / warpgroup_warps),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    Tracer<Traits> tracer(params_);
    ATTNJIT_NO_UNROLL
    for (int first = 0; (first = await_tile()) >= 0; tiles_.pop()) {
      const Tile& tile = tiles_.front();
      tracer.start(tile);
      if constexpr (Traits::sparse) {
        attend_in_runs(tile);
      } else {
        attend(tile, Traits::skips_blocks ? first : 0);
      }
      tracer.stop();
    }
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile, int first) {
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < first; ++index) skip_block();
    first_block(tile, first);
    ATTNJIT_NO_UNROLL
    for (int index = first + 1; index < scorer_.steps(); ++index) next_block(tile, index);
    pv_.start(o_);  // O += P V, for the last block
    pv_.template write<true>(tile, softmax_.finish(), o_);
  }

  /// Under a block mask, the ring brings the blocks that any warpgroup sees, and each passes over
  /// those hidden from its own rows. It ends the P V of a run before that, so that it holds no slot
  /// that the others wait for.
  ATTNJIT_INLINE void attend_in_runs(const Tile& tile) {
    Step step = scorer_.enter_tile(tile, softmax_);
    softmax_.begin_tile();
    o_.clear();
    ATTNJIT_NO_UNROLL
    for (int index = 0;; step = skip_step(index++)) {
      if (Step::shows_keys(own(step).cells)) {
        step = take_step<false>(tile, step, own(step), index++);
        step = continue_run(tile, step, index);
        pv_.start(o_);  // O += P V, for the run's last block
        pv_.finish(o_);
        // One lane has freed the slot. If the others met it only where the two paths join, the
        // assembler would take the whole loop for divergent, and keep nothing in uniform registers.
        sync_warp();
      }
      if (index == scorer_.steps()) break;
    }
    pv_.template write<false>(tile, softmax_.finish(), o_);
  }

  /// Takes the rest of a run. Full blocks have a loop of their own, so that they do not branch over
  /// an element mask's code.
  ATTNJIT_INLINE Step continue_run(const Tile& tile, Step step, int& index) {
    ATTNJIT_NO_UNROLL
    while (true) {
      ATTNJIT_NO_UNROLL
      while (has_loop_for_full_blocks && own(step).cells == Step::full)
        step = take_step<true>(tile, step, {step.block, Step::full}, index++);
      if (!Step::shows_keys(own(step).cells)) return step;
      step = take_step<true>(tile, step, own(step), index++);
    }
  }

  /// Returns the next step, as does skip_step(). `of_rows` is this warpgroup's part of `step`. The
  /// warpgroups take turns only in the blocks that they all see.
  template <bool InRun>
  ATTNJIT_INLINE Step take_step(const Tile& tile, Step step, Step of_rows, int index) {
    const bool in_turn = step.is_seen_by_all<Traits::warpgroups>();
    scorer_.fetch_masks(tile, of_rows);
    scorer_.wait_for_k();
    if (in_turn) ping_pong_.wait();
    scorer_.start_qk(s_);                // S = Q K^T
    if constexpr (InRun) pv_.start(o_);  // O += P V, for the block before
    if (in_turn) ping_pong_.pass();
    const Step next = scorer_.next_step();
    scorer_.template finish_qk<InRun ? 1 : 0>(tile, step.block, index, s_);
    scorer_.modify_and_mask(tile, of_rows, s_);
    online_softmax(tile, step.block, false, InRun);
    if constexpr (Traits::device_lengths && !InRun)
      pv_.clear_v_from(uniform(tile.sequence.kv_len) - step.block * Traits::block_keys, warp_);
    return next;
  }

  ATTNJIT_INLINE Step skip_step(int index) {
    scorer_.wait_for_k();
    const Step next = scorer_.next_step();
    scorer_.drop_k(index);
    pv_.skip_v();
    return next;
  }

  ATTNJIT_INLINE Step own(Step step) const { return step.of_group(warp_ / warpgroup_warps); }

  ATTNJIT_INLINE void first_block(const Tile& tile, int index) {
    scorer_.start_first_qk(tile, softmax_, s_, index);  // S = Q K^T
    const Step step = scorer_.template finish_qk<0>(tile, index, s_);
    scorer_.modify_and_mask(tile, step, s_);
    online_softmax(tile, step.block, true, false);
    o_.clear();
    if constexpr (Traits::device_lengths) pv_.clear_v_from(scorer_.keys_left(tile), warp_);
  }

  ATTNJIT_INLINE void next_block(const Tile& tile, int index) {
    scorer_.wait_for_k();
    ping_pong_.wait();
    scorer_.start_qk(s_);  // S = Q K^T
    pv_.start(o_);         // O += P V, for the block before
    ping_pong_.pass();
    const Step step = scorer_.template finish_qk<1>(tile, index, s_);
    scorer_.modify_and_mask(tile, step, s_);
    online_softmax(tile, step.block, false, true);
  }

  /// Rescales O, and makes P from S. The loop repeats only if the stale row max was too low.
  ATTNJIT_INLINE void online_softmax(const Tile& tile, int block, bool first, bool pv_runs) {
    const auto rescale_o = [&](const auto& factors) {
      if (!first) o_.scale_rows(factors);
    };
    typename Speculative::Attempt attempt;
    if (first) softmax_.begin_tile();
    bool searched = !speculates || first || softmax_.wants_search();
    if (searched) find_lane_max(s_, attempt.lane_max);
    if (pv_runs) pv_.finish(o_);  // Until now, that product reads P and writes O.
    ATTNJIT_NO_UNROLL
    while (true) {
      if (searched) softmax_.update_max(s_, first, attempt, rescale_o);
      Fragment<Scores> p = softmax_.exponentiate(s_, attempt);
      scorer_.drop_out(tile, block, p);
      pv_.set_p(p);
      if (searched || !softmax_.overflows(attempt)) break;
      find_lane_max(s_, attempt.lane_max);
      searched = true;
      softmax_.search_more_often();
    }
    softmax_.commit(attempt);
  }

  /// Returns the first step that this warpgroup takes, or -1 after the last tile. One shuffle tells
  /// both, which is why this loop does not use for_each_tile().
  ATTNJIT_INLINE int await_tile() {
    Tile& tile = tiles_.wait();
    const int idle = Traits::skips_blocks ? idle_steps(tile, warp_ / warpgroup_warps) : 0;
    return uniform(min(idle, tile.blocks.count - 1));
  }

  /// Frees a block that these rows do not see, and keeps in step with the others' ping-pong.
  ATTNJIT_INLINE void skip_block() {
    scorer_.skip_k();
    pv_.skip_v();
    ping_pong_.wait();
    ping_pong_.pass();
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  Fragment<Scores> s_;
  Speculative softmax_;
  Scorer<Traits> scorer_;
  PvProduct<Traits> pv_;
  PingPong<Traits> ping_pong_;
  int warp_;
  Fragment<typename PvProduct<Traits>::Layout> o_;
};

}  // namespace attnjit::device::hopper
