// The main loop for decode with up to 16 rows, which wgmma would pad to 64. Each warp takes all the
// rows through its own slice of every block's keys (sliced-K), with a softmax and an O of its own.
// So the warps meet only at the ends of a tile, and 8-bit K and V are widened in registers.
#pragma once

#include "kernels/hopper/scorer.hpp"
#include "kernels/hopper/slice_merger.hpp"
#include "kernels/hopper/slice_scales.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class SlicedKDecodeLoop {
  using Scores = SliceScoreLayout<Traits>;
  using Qk = ByFormat<Traits, SliceQkProduct<Traits>, TokenQkProduct<Traits>, Fp4QkProduct<Traits>>;
  using Pv = ByFormat<Traits, SlicePvProduct<Traits>, TokenPvProduct<Traits>, Fp4PvProduct<Traits>>;
  /// Softmax cannot allow for the rounding of a P that is first multiplied by scales.
  using RoundedP = Choose<is_same<Pv, TokenPvProduct<Traits>>, float, typename Traits::PvOperand>;

 public:
  ATTNJIT_INLINE SlicedKDecodeLoop(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp),
        pv_(storage, warp),
        merger_(storage, warp) {}

  ATTNJIT_INLINE void run() {
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) {
      o_.clear();
      pv_.enter(params_, tile);
      scorer_.start_first_qk(tile, softmax_, s_);  // S = Q K^T
      ATTNJIT_NO_UNROLL
      for (int index = 0;; ++index) {
        online_softmax(tile, index);
        if (index + 1 == scorer_.steps()) break;
        add_pv(tile, index);
        scorer_.wait_for_k();
        scorer_.start_qk(s_);  // S = Q K^T
      }
      finish(tile);
    });
  }

 private:
  /// Rescales O, and turns S into P.
  ATTNJIT_INLINE void online_softmax(const Tile& tile, int index) {
    const Step step = scorer_.template finish_qk<0>(tile, index, s_);
    scorer_.modify_and_mask(tile, step, s_);
    softmax_.step(s_, index == 0, [&](const auto& factors) {
      if (index > 0) pv_.rescale(o_, factors);
    });
    scorer_.drop_out(tile, step.block, s_);
  }

  /// O += P V
  ATTNJIT_INLINE void add_pv(const Tile& tile, int index) {
    if (Traits::device_lengths && index == 0) pv_.clear_v_from(scorer_.keys_left(tile));
    pv_.add(s_, o_);
  }

  /// The last V is the last thing to arrive, so all that can do without it comes first.
  ATTNJIT_INLINE void finish(const Tile& tile) {
    const auto totals = merger_.merge_totals(softmax_.finish());
    Fragment<typename SliceMerger<Traits>::Layout> merged;
    write_tile<Traits, 0>(params_, tile, totals, merged, [&] {
      add_pv(tile, scorer_.steps() - 1);
      pv_.finish(o_);
      merger_.merge_outputs(params_, tile, o_, merged);
    });
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  Fragment<Scores> s_;
  Softmax<Scores, 8, RoundedP> softmax_;
  Scorer<Traits, Qk> scorer_;
  Pv pv_;
  SliceMerger<Traits> merger_;
  Fragment<SliceOutputLayout<Traits>> o_;
};

}  // namespace attnjit::device::hopper
