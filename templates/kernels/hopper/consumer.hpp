// The main loop of a consumer warpgroup with 64 rows of its own. It is skewed by one block: the
// scores of a block start together with the output product of the block before, whose run time
// hides their softmax.
#pragma once

#include "attention/tracer.hpp"
#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class Consumer {
 public:
  ATTNJIT_INLINE Consumer(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        scorer_(params, storage, warp),
        product_(storage),
        turns_(warp / warpgroup_warps),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    Tracer<Traits> tracer(params_);
    ATTNJIT_NO_UNROLL
    for (; !uniform(tiles_.wait().is_end()); tiles_.pop()) {
      const Tile& tile = tiles_.front();
      tracer.start(tile);
      first_block(tile);
      ATTNJIT_NO_UNROLL
      for (int step = 1; step < scorer_.steps(); ++step) next_block(tile, step);
      product_.start(output_);
      product_.template write<true>(params_, tile, scorer_.totals(), output_);
      tracer.stop();
    }
  }

 private:
  ATTNJIT_INLINE void first_block(const Tile& tile) {
    scorer_.enter(tile);
    scorer_.template weigh<0>(tile, 0, true);
    product_.take_weights(scorer_.weights);
    output_.clear();
    if constexpr (Traits::device_lengths)
      product_.clear_values_from(scorer_.keys_left(tile), warp_);
  }

  ATTNJIT_INLINE void next_block(const Tile& tile, int step) {
    scorer_.wait_for_keys();
    turns_.wait();
    scorer_.start();
    product_.start(output_);
    turns_.pass();
    const auto rescale = scorer_.template weigh<1>(tile, step);
    product_.finish(output_);
    product_.take_weights(scorer_.weights);
    if (rescale.needed) output_.scale_rows(rescale.factor);
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  Scorer<Traits> scorer_;
  OutputProduct<Traits> product_;
  Turns<Traits> turns_;
  Fragment<typename OutputProduct<Traits>::Layout> output_;
  int warp_;
};

}  // namespace attnjit::device::hopper
