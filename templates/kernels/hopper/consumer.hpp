// The main loop of a consumer warpgroup. It is skewed by one block: the scores of a block start
// together with the output product of the block before, whose run time hides their softmax.
#pragma once

#include "attention/epilogue.hpp"
#include "kernels/hopper/products.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class Consumer {
  using ScoreLayout = typename ScoreProduct<Traits>::Layout;
  using OutputLayout = typename OutputProduct<Traits>::Layout;
  using Totals = RowTotals<ScoreLayout::rows>;

 public:
  ATTNJIT_INLINE Consumer(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        tiles_(storage.tiles()),
        score_product_(storage, warp),
        output_product_(storage),
        turns_(warp / warpgroup_warps),
        softmax_(params.scale.log2_magnitude),
        warp_(warp) {}

  ATTNJIT_INLINE void run() {
    ATTNJIT_NO_UNROLL
    while (!ends_queue(tiles_.wait())) {
      start_tile();
      remaining_blocks();
      if constexpr (Traits::overlap_tiles) {
        ATTNJIT_NO_UNROLL
        while (!ends_queue(tiles_.wait(1))) {
          finish_tile_and_start_next();
          remaining_blocks();
        }
      }
      finish_tile();
    }
  }

 private:
  ATTNJIT_INLINE static bool ends_queue(const Tile& tile) { return uniform(tile.is_end()); }

  ATTNJIT_INLINE void start_tile() {
    const Tile& tile = tiles_.front();
    enter(tile);
    score_product_.wait_for_keys();
    score_product_.start(scores_);
    weigh_block<0>(tile, 0);
    output_product_.take_weights(scores_);
    output_.clear();
  }

  ATTNJIT_INLINE void remaining_blocks() {
    ATTNJIT_NO_UNROLL
    for (int step = 1; step < blocks_.count; ++step) {
      __builtin_assume(step > 0);
      start_both_products();
      const auto rescale = weigh_block<1>(tiles_.front(), step);
      output_product_.finish(output_);
      output_product_.take_weights(scores_);
      if (rescale.needed) output_.scale_rows(rescale.factor);
    }
  }

  ATTNJIT_INLINE void finish_tile() {
    output_product_.start(output_);
    const Totals totals = finish_softmax();
    output_product_.finish(output_);
    write_output(totals);
  }

  /// Carries the skew across tiles, which keeps the tensor cores busy on short sequences.
  ATTNJIT_INLINE void finish_tile_and_start_next() {
    const Tile& next = tiles_.wait(1);
    enter(next);
    start_both_products();
    const Totals totals = finish_softmax();
    weigh_block<1>(next, 0);
    output_product_.finish(output_);
    output_product_.take_weights(scores_);
    write_output(totals);
    output_.clear();
  }

  ATTNJIT_INLINE void enter(const Tile& tile) {
    const int first = tile.first_query + warp_ * ScoreLayout::warp_rows;
    const Interval queries{first, first + ScoreLayout::warp_rows};
    const Interval unmasked = Mask<Traits>(tile.sequence).unmasked_blocks(queries);
    unmasked_ = {uniform(unmasked.begin), uniform(unmasked.end)};
    blocks_ = {uniform(tile.blocks.last), uniform(tile.blocks.count)};
    score_product_.take_queries(params_.scale.sign);
  }

  ATTNJIT_INLINE void start_both_products() {
    score_product_.wait_for_keys();
    turns_.wait();
    score_product_.start(scores_);
    output_product_.start(output_);
    turns_.pass();
  }

  /// Waits for a block's scores, with `Later` products still running, and makes them weights.
  template <int Later>
  ATTNJIT_INLINE auto weigh_block(const Tile& tile, int step) {
    score_product_.template finish<Later>(scores_, step == 0, step + 1 == blocks_.count);
    const int block = blocks_[step];
    if (!unmasked_.contains(block)) {
      Mask<Traits>(tile.sequence).apply(scores_, tile.first_query, block);
    }
    return softmax_.weigh(scores_, step == 0);
  }

  ATTNJIT_INLINE Totals finish_softmax() {
    const Totals totals = softmax_.finish();
    softmax_.reset();
    Epilogue<Traits, OutputLayout>(params_, tiles_.front()).write_lse(totals);
    return totals;
  }

  ATTNJIT_INLINE void write_output(const Totals& totals) {
    const Epilogue<Traits, OutputLayout> epilogue(params_, tiles_.front());
    epilogue.write_output(output_, totals, [&](int r, typename Traits::Element* row, bool exists) {
      OutputLayout::store_row(output_.values, r, row, exists);
    });
    sync_warp();
    tiles_.pop();
  }

  const ForwardParams& params_;
  typename Storage<Traits>::TileCursor tiles_;
  ScoreProduct<Traits> score_product_;
  OutputProduct<Traits> output_product_;
  Turns<Traits> turns_;
  Softmax<ScoreLayout, true> softmax_;
  Fragment<ScoreLayout> scores_;
  Fragment<OutputLayout> output_;
  BlockList blocks_;
  Interval unmasked_;  ///< For this warp's queries.
  int warp_;
};

}  // namespace attnjit::device::hopper
