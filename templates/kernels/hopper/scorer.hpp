// What the Hopper main loops share: the loop over tiles, and the way from a tile's Q to each S.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/score_pipeline.hpp"
#include "kernels/hopper/band_mask.hpp"
#include "kernels/hopper/cell_mask.hpp"
#include "kernels/hopper/products.hpp"
#include "kernels/hopper/staged_bias.hpp"
#include "kernels/tracer.hpp"

namespace attnjit::device::hopper {

/// Calls attend(tile) for each tile that the scheduler queues.
template <class Traits, class Ring, class Attend>
ATTNJIT_INLINE void for_each_tile(const ForwardParams& params, Ring& tiles, Attend attend) {
  Tracer<Traits> tracer(params);
  ATTNJIT_NO_UNROLL
  for (; !uniform(tiles.wait().is_end()); tiles.pop()) {
    const Tile& tile = tiles.front();
    tracer.start(tile);
    attend(tile);
    tracer.stop();
  }
}

/// The fastest masks that a kernel can use.
template <class Traits, class Layout>
using Masks =
    Choose<Storage<Traits>::skips_hidden, CellMask<Traits, Layout>,
           Choose<HasBands<Traits, Layout>, BandMask<Traits, Layout>, TileMask<Traits, Layout>>>;

/// A warpgroup's score pipeline, together with the Q K^T that feeds it and the tile's list of
/// blocks.
template <class Traits, class Product = QkProduct<Traits>, class Layout = typename Product::Layout>
class Scorer : public ScorePipeline<Traits, Layout, WarpLanes, Masks<Traits, Layout>> {
 public:
  ATTNJIT_INLINE Scorer(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : Scorer::ScorePipeline(params),
        params_(params),
        qk_(storage, warp),
        bias_(params, storage),
        warp_(warp) {}

  /// Sets up for a tile, and starts S = Q K^T for the first block that the warpgroup takes. The
  /// descales are read last, under that product.
  template <class Softmax>
  ATTNJIT_INLINE void start_first_qk(const Tile& tile, Softmax& softmax, Fragment<Layout>& s,
                                     int first_step = 0) {
    enter_rows(tile, softmax);
    if constexpr (Traits::fetches_bias) fetch_bias(tile, current_step(first_step).block);
    wait_for_k();
    first_block_ = current_step(first_step).block;
    start_qk(s);
    enter_scales(tile, softmax);
  }

  /// This form starts no product, since the warpgroup may see none of the tile's blocks. It returns
  /// the first of them.
  template <class Softmax>
  ATTNJIT_INLINE Step enter_tile(const Tile& tile, Softmax& softmax) {
    enter_rows(tile, softmax);
    enter_scales(tile, softmax);
    wait_for_k();
    return current_step(0);
  }

  ATTNJIT_INLINE int steps() const { return blocks_.count; }

  ATTNJIT_INLINE void skip_k() { qk_.skip_k(); }
  ATTNJIT_INLINE void drop_k(int index) { qk_.drop_k(index + 1 == steps()); }

  ATTNJIT_INLINE void wait_for_k() {
    qk_.wait_for_k();
    if constexpr (!Traits::converts_keys) fence_gathered_rows<Traits>(params_);
  }

  /// Under a block mask, tells which block follows the one that wait_for_k() has waited for.
  ATTNJIT_INLINE Step next_step() const { return uniform_step(qk_.announced().next); }

  ATTNJIT_INLINE void start_qk(Fragment<Layout>& s) { qk_.start(s); }

  /// Waits for the S of step `index`, while `Later` products that were started after it run on.
  /// Returns which block it belongs to.
  template <int Later>
  ATTNJIT_INLINE Step finish_qk(const Tile& tile, int index, Fragment<Layout>& s) {
    const Step step = current_step(index);
    finish_qk<Later>(tile, step.block, index, s);
    return step;
  }

  template <int Later>
  ATTNJIT_INLINE void finish_qk(const Tile& tile, int block, int index, Fragment<Layout>& s) {
    this->prepare_block(tile, block);
    qk_.template finish<Later>(s, index + 1 == steps());
  }

  ATTNJIT_INLINE void modify_and_mask(const Tile& tile, Step step, Fragment<Layout>& s) {
    if constexpr (Traits::stages_bias) {
      this->modify_and_mask_with(tile, step, s, [&] {
        ATTNJIT_UNROLL
        for (int r = 0; r < Layout::rows; ++r)
          bias_.add(qk_.k_stage(), s, r, params_.score.to_natural);
        qk_.free_k();
      });
    } else if constexpr (Traits::fetches_bias) {
      this->modify_and_mask_with(tile, step, s, [&] {
        if (!params_.score.bias_pairs) return this->function().add_bias(tile, step.block, s);
        this->function().add_bias_pairs(next_bias_, s);
        if (step.block > 0) fetch_bias(tile, step.block - 1);
      });
    } else {
      Scorer::ScorePipeline::modify_and_mask(tile, step, s);
    }
  }

  /// Counts the sequence's keys from the start of the first block that the warpgroup took. Blocks
  /// are visited backwards, so only that one can reach past the sequence's end.
  ATTNJIT_INLINE int keys_left(const Tile& tile) const {
    return uniform(tile.sequence.kv_len) - first_block_ * Traits::block_keys;
  }

 private:
  /// A bias that TMA cannot load comes a block ahead, since nothing else would hide its latency.
  ATTNJIT_INLINE void fetch_bias(const Tile& tile, int block) {
    if (params_.score.bias_pairs) next_bias_ = this->function().load_bias_pairs(tile, block);
  }

  template <class Softmax>
  ATTNJIT_INLINE void enter_rows(const Tile& tile, Softmax& softmax) {
    const int first_row = Product::first_row(warp_);
    this->find_unmasked_blocks(tile, {first_row, first_row + Layout::warp_rows});
    blocks_ = {uniform(tile.blocks.last), uniform(step_count<Traits>(tile)), tile.blocks.gap_step,
               Traits::scans_keys ? uniform(tile.blocks.gap) : tile.blocks.gap};
    if constexpr (Traits::tile_kv_heads == 2) qk_.enter(params_, tile);
    qk_.prepare_q(params_.score.sign);
    this->enter_features(tile);
    softmax.reset();
  }

  template <class Softmax>
  ATTNJIT_INLINE void enter_scales(const Tile& tile, Softmax& softmax) {
    this->enter_descales(tile, softmax, [&](int r) { return qk_.q_unit(r); });
  }

  ATTNJIT_INLINE static Step uniform_step(Step step) {
    return {uniform(step.block), uniform(step.cells)};
  }

  ATTNJIT_INLINE Step current_step(int index) const {
    if constexpr (!Traits::sparse) return {block_at<Traits>(blocks_, index), Step::full};
    return uniform_step(qk_.announced().step);
  }

  const ForwardParams& params_;
  Product qk_;
  [[no_unique_address]] Choose<Traits::stages_bias, StagedBias<Traits>, NoStagedBias> bias_;
  Choose<Traits::fetches_bias, typename ScoreFunction<Traits, Layout>::BiasPairs, char> next_bias_;
  BlockList blocks_;
  int first_block_;
  int warp_;
};

}  // namespace attnjit::device::hopper
