// All that happens to a block of scores between the two matrix products, softmax aside:
//
//   S = Q K^T -> descale -> softcap -> bias, ALiBi -> score_mod -> masks -> softmax -> dropout -> P
//
// Every main loop goes through this, so a new score feature needs no change in any of them.
#pragma once

#include "attention/descale.hpp"
#include "attention/dropout.hpp"
#include "attention/hole_mask.hpp"
#include "attention/score.hpp"
#include "attention/tile_mask.hpp"

namespace attnjit::device {

/// `Masks` is TileMask, or a class with its functions that is faster in one layout.
template <class Traits, FragmentLayout Layout, LaneGroup Lanes,
          class Masks = TileMask<Traits, Layout>>
class ScorePipeline {
 public:
  ATTNJIT_INLINE explicit ScorePipeline(const ForwardParams& params)
      : params_(params), descale_(params), function_(params), masks_(params), dropout_(params) {}

  /// Works out what holds for all of a tile's blocks. `rows` are those of the tile that the lanes
  /// hold. A loop may call the three parts itself, to spread them between its waits.
  template <class Softmax>
  ATTNJIT_INLINE void enter(const Tile& tile, Interval rows, Softmax& softmax) {
    find_unmasked_blocks(tile, rows);
    enter_descales(tile, softmax, [](int) { return 1.F; });
    enter_features(tile);
  }

  ATTNJIT_INLINE void find_unmasked_blocks(const Tile& tile, Interval rows) {
    const int first = Row(tile, params_.packing, rows.begin).query();
    const int last = Row(tile, params_.packing, rows.end - 1).query();
    const Interval blocks = Mask<Traits>(params_.mask, tile.sequence).unmasked_blocks(first, last);
    unmasked_ = {Lanes::uniform(blocks.begin), Lanes::uniform(blocks.end)};
  }

  /// q_unit(r) is what the main loop has divided a row of Q by.
  template <class Softmax, class QUnit>
  ATTNJIT_INLINE void enter_descales(const Tile& tile, Softmax& softmax, QUnit q_unit) {
    descale_.enter(tile, q_unit);
    descale_.share_with(softmax);
  }

  ATTNJIT_INLINE void enter_features(const Tile& tile) {
    function_.enter(tile);
    masks_.enter(tile);
    dropout_.enter(tile);
  }

  /// Starts to load a block's descales of K and its key indices, and draws its dropout. Call it
  /// before the wait for that block's S.
  ATTNJIT_INLINE void prepare_block(const Tile& tile, int block) {
    descale_.fetch(tile, block);
    if constexpr (Traits::key_indices) holes_.fetch(params_, tile, block);
    dropout_.draw(tile, block);
  }

  /// Only for `Masks` that load something ahead. Call it before the block's Q K^T starts.
  ATTNJIT_INLINE void fetch_masks(const Tile& tile, Step step) { masks_.fetch(tile, step); }

  /// Takes a block of Q K^T to the S that softmax wants, in which hidden scores are -inf.
  ATTNJIT_INLINE void modify_and_mask(const Tile& tile, Step step, Fragment<Layout>& s) const {
    modify_and_mask_with(tile, step, s, [&] { function_.add_bias(tile, step.block, s); });
  }

  /// This form is for a loop that brings the bias in by itself. See ScoreFunction::apply().
  template <class AddBias>
  ATTNJIT_INLINE void modify_and_mask_with(const Tile& tile, Step step, Fragment<Layout>& s,
                                           AddBias add_bias) const {
    descale_.apply(s);
    function_.apply(tile, step.block, s, add_bias);
    mask(tile, step, !unmasked_.contains(step.block), s);
  }

  /// This form may leave a factor for each row to the softmax. See ScoreDescale::apply_or_leave().
  ATTNJIT_INLINE auto modify_and_mask_leaving_descale(const Tile& tile, Step step,
                                                      Fragment<Layout>& s) const {
    const auto left = descale_.apply_or_leave(s);
    function_.apply(tile, step.block, s, [&] { function_.add_bias(tile, step.block, s); });
    mask(tile, step, !unmasked_.contains(step.block), s);
    return left;
  }

  /// This form is for a loop that hides scores by itself.
  ATTNJIT_INLINE void modify(const Tile& tile, int block, Fragment<Layout>& s) const {
    descale_.apply(s);
    function_.apply(tile, block, s, [&] { function_.add_bias(tile, block, s); });
  }

  /// Sets the dropped elements of P to 0. The epilogue scales the others up.
  ATTNJIT_INLINE void drop_out(const Tile& tile, int block, Fragment<Layout>& p) const {
    dropout_.apply(tile, block, p, [](float) { return 0.F; });
  }

  // The backward pass meets each tile for only one block, so its function needs no enter(). It
  // has no descales, and works out for itself whether the block is at an edge of the mask.

  /// This form also gives the slopes that dS needs.
  ATTNJIT_INLINE void modify_and_mask(const Tile& tile, Step step, bool at_edge,
                                      Fragment<Layout>& s, ScoreSlopes<Layout>& slopes) {
    function_.enter(tile);
    const auto add_bias = [&] { function_.add_bias(tile, step.block, s); };
    function_.template apply<true>(tile, step.block, s, add_bias, &slopes);
    mask(tile, step, at_edge, s);
  }

 protected:
  ATTNJIT_INLINE const ScoreFunction<Traits, Layout>& function() const { return function_; }

 private:
  ATTNJIT_INLINE void mask(const Tile& tile, Step step, bool at_edge, Fragment<Layout>& s) const {
    if constexpr (Traits::key_indices) return holes_.apply(params_, tile, step.block, s);
    if (at_edge) masks_.apply_edges(tile, step.block, s);
    masks_.apply_cells(tile, step, s);
  }

  const ForwardParams& params_;
  ScoreDescale<Traits, Layout, Lanes> descale_;
  ScoreFunction<Traits, Layout> function_;
  Masks masks_;
  Choose<Traits::key_indices, HoleMask<Traits, Layout, Lanes>, char> holes_;
  Dropout<Traits, Layout> dropout_;
  Interval unmasked_;  ///< The blocks in which the interval masks hide nothing from these rows.
};

}  // namespace attnjit::device
