// Brings the products of tensors with descales back to their true size.
#pragma once

#include "attention/lanes.hpp"
#include "attention/score.hpp"

namespace attnjit::device {

template <class Traits, class Element>
inline constexpr bool has_descale = is_quantised<Element> || Traits::float_descales;

/// The least that softmax may multiply S by. A scale of 0 would turn the -inf of hidden scores into
/// NaN.
inline constexpr float min_scale = 1e-30F;

/// Multiplies S by the descales of Q and K. If K is quantised, it applies the sign of the scale
/// too. A K that was widened first already has that sign, and its descale's.
template <class Traits, FragmentLayout Layout, LaneGroup Lanes>
class ScoreDescale {
  static constexpr int rows = Layout::rows;
  static constexpr bool has_sign = is_quantised<typename Traits::Key>;
  static constexpr bool needed = has_sign || Traits::float_descales;
  /// With no step between Q K^T and softmax, a row's descale joins the softmax scale at no cost.
  static constexpr bool joins_scale =
      needed && !Traits::precise && !Traits::block_descales && !changes_scores<Traits>;

 public:
  ATTNJIT_INLINE explicit ScoreDescale(const ForwardParams& params) : params_(params) {}

  /// q_unit(r) is what the main loop has divided a row of Q by.
  template <class QUnit>
  ATTNJIT_INLINE void enter(const Tile& tile, QUnit q_unit) {
    if constexpr (!needed) return;
    const DescaleParams& descales = params_.descales;
    const int sequence = tile.sequence.index;
    const float scale =
        (has_sign ? params_.score.sign : 1) * (joins_scale ? params_.score.scale_log2 : 1);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Row row = lane_row<Layout>(params_, tile, r);
      const int kv_head = kv_head_of<Traits>(params_, tile, row);
      const float of_k =
          scale * (Traits::block_descales ? 1 : descales.k.of_head(sequence, kv_head));
      factor_[r] = (Traits::widened_first ? abs(of_k) : of_k) * q_unit(r);
      if constexpr (has_descale<Traits, typename Traits::Element>) {
        factor_[r] *= Traits::block_descales ? descales.q.of_row(sequence, row.query(), row.head())
                                             : descales.q.of_head(sequence, row.head());
      }
      if (joins_scale && abs(factor_[r]) < min_scale) factor_[r] = min_scale;
    }
  }

  /// Leaves to the softmax what it can apply for free.
  template <class Softmax>
  ATTNJIT_INLINE void share_with(Softmax& softmax) const {
    if constexpr (joins_scale) softmax.set_scales([&](int r) { return abs(factor_[r]); });
  }

  /// Each lane loads the descale of sixteen of the block's keys, for apply() to pass around.
  ATTNJIT_INLINE void fetch(const Tile& tile, int block) {
    if constexpr (Traits::block_descales) {
      static_assert(Traits::block_keys <= descale_keys * Lanes::width);
      const int first = block * Traits::block_keys + (Layout::first_column() & -descale_keys);
      fetched_ = params_.descales.k.of_row(tile.sequence.index,
                                           first + descale_keys * Lanes::index(), tile.kv_head);
    }
  }

  ATTNJIT_INLINE void apply(Fragment<Layout>& s) const {
    if constexpr (joins_scale) {
      if constexpr (!Traits::widened_first || Traits::float_descales) apply_signs(s);
    } else if constexpr (Traits::block_descales) {
      apply_by_block(s);
    } else if constexpr (needed) {
      s.scale_rows(factor_);
    }
  }

  /// For a softmax that takes a positive factor for each row of a block. Where one descale of K
  /// serves the whole block, it spares S the multiplication, and returns those factors.
  ATTNJIT_INLINE Floats<rows> apply_or_leave(Fragment<Layout>& s) const {
    Floats<rows> left;
    if constexpr (Traits::block_descales && !changes_scores<Traits>) {
      const float of_keys = fetched_by(0);
      bool fails = Lanes::index() < Traits::block_keys / descale_keys && fetched_ != of_keys;
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        left.at[r] = factor_[r] * of_keys;
        fails |= left.at[r] < min_scale;
      }
      if (Lanes::count(fails) == 0) return left;
    }
    apply(s);
    ATTNJIT_UNROLL
    for (float& factor : left.at) factor = 1;
    return left;
  }

 private:
  ATTNJIT_INLINE void apply_signs(Fragment<Layout>& s) const {
    bool negative = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) negative |= factor_[r] < 0;
    if (Lanes::count(negative) == 0) return;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r)
      s.for_row(r, [&](float& score, int) { score *= factor_[r] < 0 ? -1 : 1; });
  }

  ATTNJIT_INLINE float fetched_by(int lane) const {
    return __builtin_bit_cast(float, Lanes::from_lane(__builtin_bit_cast(int, fetched_), lane));
  }

  /// In every layout, adding a lane's first column keeps a slot within its run of sixteen keys.
  ATTNJIT_INLINE void apply_by_block(Fragment<Layout>& s) const {
    float of_keys = 0;
    ATTNJIT_UNROLL
    for (int j = 0; j < Layout::slots; ++j) {
      const int lane = Layout::column(j) / descale_keys;
      if (j == 0 || lane != Layout::column(j - 1) / descale_keys) of_keys = fetched_by(lane);
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) s(r, j) *= factor_[r] * of_keys;
    }
  }

  const ForwardParams& params_;
  float factor_[rows];
  float fetched_;
};

/// What a row of O is multiplied by, apart from the division by the softmax sum.
template <class Traits>
ATTNJIT_INLINE float output_descale(const ForwardParams& params, const Tile& tile, const Row& row) {
  float factor = Traits::dropout ? params.dropout.keep_scale : 1;
  if constexpr (has_descale<Traits, typename Traits::Value>)
    factor *= params.descales.v.of_head(tile.sequence.index, kv_head_of<Traits>(params, tile, row));
  if constexpr (has_descale<Traits, typename Traits::Out>)
    factor *= reciprocal(params.descales.out.of_head(tile.sequence.index, row.head()));
  return factor;
}

}  // namespace attnjit::device
