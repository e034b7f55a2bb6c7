// The main loop of a consumer warpgroup. It is skewed by one block: the scores of a block start
// together with the output product of the block before, whose run time hides their softmax.
#pragma once

#include "attention/epilogue.hpp"
#include "attention/mask.hpp"
#include "attention/score.hpp"
#include "kernels/hopper/products.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class Consumer {
  using ScoreLayout = typename ScoreProduct<Traits>::Layout;
  using OutputLayout = typename OutputProduct<Traits>::Layout;

 public:
  ATTNJIT_INLINE Consumer(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        score_product_(storage, warp),
        output_product_(storage),
        turns_(warp / warpgroup_warps),
        score_function_(params),
        softmax_(params.score.to_log2),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    ATTNJIT_NO_UNROLL
    for (; !uniform(tiles_.wait().is_end()); tiles_.pop()) {
      const Tile& tile = tiles_.front();
      enter(tile);
      first_block(tile);
      ATTNJIT_NO_UNROLL
      for (int step = 1; step < blocks_.count; ++step) next_block(tile, step);
      finish(tile);
    }
  }

 private:
  ATTNJIT_INLINE void enter(const Tile& tile) {
    const int first_row = warp_ * ScoreLayout::warp_rows;
    const int first = Row(tile, params_.packing, first_row).query();
    const int last = Row(tile, params_.packing, first_row + ScoreLayout::warp_rows - 1).query();
    const Interval unmasked =
        Mask<Traits>(params_.mask, tile.sequence).unmasked_blocks(first, last);
    unmasked_ = {uniform(unmasked.begin), uniform(unmasked.end)};
    blocks_ = {uniform(tile.blocks.last), uniform(tile.blocks.count), tile.blocks.gap_step,
               tile.blocks.gap};
    score_product_.take_queries(params_.score.sign);
    score_function_.enter(tile);
    softmax_.reset();
  }

  ATTNJIT_INLINE void first_block(const Tile& tile) {
    score_product_.wait_for_keys();
    score_product_.start(scores_);
    take_scores<0>(tile, 0);
    softmax_.weigh(scores_, true);
    output_product_.take_weights(scores_);
    output_.clear();
    if constexpr (Traits::device_lengths) {
      // Only the first block of a visit can hold the sequence's end.
      const int keys =
          uniform(tile.sequence.kv_len) - block_at<Traits>(blocks_, 0) * Traits::block_keys;
      if (keys < Traits::block_keys)
        output_product_.clear_values_from(keys, warp_ / warpgroup_warps);
    }
  }

  ATTNJIT_INLINE void next_block(const Tile& tile, int step) {
    score_product_.wait_for_keys();
    turns_.wait();
    score_product_.start(scores_);
    output_product_.start(output_);
    turns_.pass();
    take_scores<1>(tile, step);
    const auto rescale = softmax_.weigh(scores_);
    output_product_.finish(output_);
    output_product_.take_weights(scores_);
    if (rescale.needed) output_.scale_rows(rescale.factor);
  }

  ATTNJIT_INLINE void finish(const Tile& tile) {
    output_product_.start(output_);
    const Epilogue<Traits, OutputLayout> epilogue(params_, tile, softmax_.finish());
    epilogue.write_lse();
    output_product_.finish(output_);
    epilogue.write_output(output_, [&](int r, typename Traits::Element* row, bool exists) {
      OutputLayout::store_row(output_.values, r, row, exists);
    });
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  /// Waits for a block's scores, with `Later` products still running, and masks them.
  template <int Later>
  ATTNJIT_INLINE void take_scores(const Tile& tile, int step) {
    score_product_.template finish<Later>(scores_, step + 1 == blocks_.count);
    const int block = block_at<Traits>(blocks_, step);
    score_function_.apply(tile, block, scores_,
                          [](typename Traits::Bias bias) { return widen(bias); });
    if (!unmasked_.contains(block)) mask_scores<Traits>(params_, tile, block, scores_);
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  ScoreProduct<Traits> score_product_;
  OutputProduct<Traits> output_product_;
  Turns<Traits> turns_;
  ScoreFunction<Traits, ScoreLayout> score_function_;
  Softmax<ScoreLayout, true> softmax_;
  Fragment<ScoreLayout> scores_;
  Fragment<OutputLayout> output_;
  BlockList blocks_;
  Interval unmasked_;  ///< For this warp's queries.
  int warp_;
};

}  // namespace attnjit::device::hopper
