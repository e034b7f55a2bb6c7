// The elementwise maths of the backward pass, for every family: P from S, and dS from P and dP.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/query_iterator.hpp"
#include "attention/score_pipeline.hpp"
#include "kernels/backward/mod_gradient.hpp"

namespace attnjit::device {

/// Returns a function that gives the LSE or the delta of the lane's row r. With `Ahead` the values
/// are loaded now, and else at each use.
template <FragmentLayout Layout, bool Ahead = false>
ATTNJIT_INLINE auto by_row(const float* statistic) {
  const auto load = [=](int r) { return (statistic + Layout::first_row())[Layout::row(r)]; };
  if constexpr (Ahead) {
    float values[Layout::rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) values[r] = load(r);
    return [=](int r) { return values[r]; };
  } else {
    return load;
  }
}

/// dS = P * (dP - delta), where the `weight` of an element that dropout has dropped is -P.
template <class Traits>
ATTNJIT_INLINE float softmax_gradient(const ForwardParams& params, float weight, float d_p,
                                      float delta) {
  if constexpr (!Traits::dropout) return weight * (d_p - delta);
  return abs(weight) * fma(weight < 0 ? 0 : d_p, params.dropout.keep_scale, -delta);
}

/// Does nothing unless the call wants the gradient of its bias.
template <class Traits, FragmentLayout Layout>
ATTNJIT_INLINE void add_to_d_bias(const BackwardParams& params, const Tile& tile, int block,
                                  Fragment<Layout>& d_s) {
  const Region& d_bias = params.d_bias;
  if (!Traits::biased || d_bias.data == nullptr) return;
  const int origin = block * Traits::block_keys + Layout::first_column();
  ATTNJIT_UNROLL
  for (int r = 0; r < Layout::rows; ++r) {
    const Row row = lane_row<Layout>(params.forward, tile, r);
    auto* sums =
        d_bias.row<float>(tile.sequence.index, min(row.query(), d_bias.rows - 1), row.head());
    d_s.for_row(r, [&](float gradient, int j) {
      const int key = min(origin + Layout::column(j), d_bias.columns - 1);
      if (gradient != 0) atomic_add(sums + key * d_bias.column_stride, gradient);
    });
  }
}

/// The rows of the layout are queries. `lse_log2` and `deltas` come from by_row().
template <class Traits, FragmentLayout Layout>
class ScoreGradient {
  static constexpr int rows = Layout::rows;
  /// Beside a huge added term, the rounding of the LSE alone could make P overflow.
  static constexpr bool bounds_p = adds_to_scores<Traits> || Traits::precise;
  /// Draws that are kept as bits are cheaper to test again than a sign in P. But other lanes have
  /// only P, where they make dS.
  static constexpr bool tests_bits =
      SharesDraws<Traits, Untransposed<Layout>> && !Traits::stores_ds;

 public:
  /// It draws the dropout, so make it before the wait for S.
  ATTNJIT_INLINE ScoreGradient(const BackwardParams& params, const Tile& tile, Step step)
      : ScoreGradient(
            params, tile, step,
            Traits::dropout ? dropout_stream(params.forward, tile, tile.heads.begin) : 0) {}

  /// This form is for a loop in which another warp has found the tile's dropout_stream().
  ATTNJIT_INLINE ScoreGradient(const BackwardParams& params, const Tile& tile, Step step,
                               u32 stream)
      : params_(params),
        forward_(params.forward),
        tile_(tile),
        step_(step),
        dropout_(params.forward) {
    dropout_.enter_stream(stream);
    dropout_.draw(tile, step.block);
  }

  /// Turns Q K^T into P, in place. An element that dropout has dropped may be negative.
  ATTNJIT_INLINE void recompute_p(Fragment<Layout>& s, bool at_edge, const auto& lse_log2) {
    if (forward_.score.sign != 1) s.scale(forward_.score.sign);
    ScorePipeline<Traits, Layout, WarpLanes> pipeline(forward_);
    pipeline.modify_and_mask(tile_, step_, at_edge, s, slopes_);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float lse = lse_log2(r);
      s.for_row(r, [&](float& score, int) {
        const float exponent = fma(score, forward_.score.scale_log2, -lse);
        score = exp2(bounds_p && exponent > 0 ? 0 : exponent);
      });
    }
    if constexpr (!tests_bits) dropout_.apply(tile_, step_.block, s, [](float x) { return -x; });
  }

  /// The P that the forward pass multiplied V by, apart from dropout's scale.
  ATTNJIT_INLINE Fragment<Layout> kept(Fragment<Layout> p) const {
    if constexpr (tests_bits) {
      clear_dropped<false>(p);
    } else if constexpr (Traits::dropout) {
      ATTNJIT_UNROLL
      for (float& weight : p.values) weight = weight < 0 ? 0 : weight;
    }
    return p;
  }

  /// Turns dP into dS = P * (dP - delta), in place, and takes that back through the score function.
  /// The call's scale is left out. Of all threads that work out the same scores, one `owns` them,
  /// and adds to the gradients of the bias and of the mod's inputs.
  ATTNJIT_INLINE void to_d_s(const Fragment<Layout>& p, Fragment<Layout>& d_p, const auto& deltas,
                             bool owns) const {
    if constexpr (tests_bits) clear_dropped<true>(d_p);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float delta = deltas(r);
      d_p.for_row(r, [&](float& gradient, int j) {
        const float weight = p(r, j);
        gradient = tests_bits ? weight * fma(gradient, forward_.dropout.keep_scale, -delta)
                              : softmax_gradient<Traits>(forward_, weight, gradient, delta);
        slopes_.template back_to_bias<Traits>(gradient, weight, r, j);
      });
    }
    if constexpr (Traits::mod_gradients) {
      const ModGradient<Traits, Layout> mod(params_, tile_, step_.block, slopes_.score_mod);
      if (owns) mod.add_to_inputs(d_p);
      mod.back_to_scores(d_p);
    }
    if (owns) add_to_d_bias<Traits>(params_, tile_, step_.block, d_p);
    slopes_.template back_to_product<Traits>(d_p);
  }

  /// For a loop in which other lanes make dS.
  ATTNJIT_INLINE const ScoreSlopes<Layout>& slopes() const { return slopes_; }

 private:
  template <bool Again>
  ATTNJIT_INLINE void clear_dropped(Fragment<Layout>& values) const {
    dropout_.template apply<Again>(tile_, step_.block, values, [](float) { return 0.F; });
  }

  const BackwardParams& params_;
  const ForwardParams& forward_;
  const Tile& tile_;
  Step step_;
  Dropout<Traits, Layout> dropout_;
  ScoreSlopes<Layout> slopes_;
};

/// What dV must still be multiplied by at the end.
template <class Traits>
ATTNJIT_INLINE float d_v_scale(const BackwardParams& params) {
  return Traits::dropout ? params.forward.dropout.keep_scale : 1;
}

}  // namespace attnjit::device
