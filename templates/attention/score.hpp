// What happens to Q K^T before the masks: softcap, then bias and ALiBi, then a score_mod.
#pragma once

#include "attention/element_mask.hpp"
#include "attention/tile.hpp"
#include "core/fragment.hpp"
#include "core/numbers.hpp"

namespace attnjit::device {

/// ALiBi's usual slope for a head. `base` is the head count, rounded down to a power of two.
ATTNJIT_INLINE float default_slope(int head, int base) {
  const int steps = head < base ? 2 * (head + 1) : 2 * (head - base) + 1;
  return exp2(-4 * static_cast<float>(steps) * reciprocal(static_cast<float>(base)));
}

/// Whether a step adds a term to S, which may be huge.
template <class Traits>
inline constexpr bool adds_to_scores = Traits::biased || Traits::alibi || Traits::score_mod;

/// Whether any step stands between Q K^T and the masks. Every feature must be listed here, or over
/// an 8-bit K it would see S without its descale.
template <class Traits>
inline constexpr bool changes_scores = adds_to_scores<Traits> || Traits::softcap;

/// The derivatives of the steps that are not linear, at each score.
template <FragmentLayout Layout>
struct ScoreSlopes {
  Fragment<Layout> softcap;
  /// With `Traits::mod_gradients` it holds the scores that the mod was given, for ModGradient.
  Fragment<Layout> score_mod;

  /// Takes one score's gradient back to where the bias was added.
  template <class Traits>
  ATTNJIT_INLINE void back_to_bias(float& gradient, float weight, int r, int j) const {
    // At a hidden score the derivative may be anything.
    if constexpr (Traits::score_mod && !Traits::mod_gradients)
      gradient *= weight == 0 ? 0 : score_mod(r, j);
  }

  /// Takes the gradients on from there to Q K^T.
  template <class Traits>
  ATTNJIT_INLINE void back_to_product(Fragment<Layout>& gradients) const {
    if constexpr (Traits::softcap) {
      ATTNJIT_UNROLL
      for (int i = 0; i < gradients.size; ++i) gradients.values[i] *= softcap.values[i];
    }
  }
};

template <class Traits, FragmentLayout Layout>
class ScoreFunction {
  static constexpr int rows = Layout::rows;
  using BiasWord = Words<sizeof(typename Traits::Bias) / 2>;

 public:
  struct BiasPairs {
    BiasWord words[rows][ceil_div(Layout::slots, 2)];
  };

  ATTNJIT_INLINE explicit ScoreFunction(const ForwardParams& params)
      : params_(params), score_(params.score) {}

  ATTNJIT_INLINE void enter(const Tile& tile) {
    if constexpr (Traits::alibi) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const Row row = lane_row<Layout>(params_, tile, r);
        position_[r] = Tree<Traits>(params_, tile.sequence).query_position(row.query()) -
                       Layout::first_column();
        // The compiler would load the same slope again for each row, one after the other.
        slope_[r] = has_one_head<Layout> && r > 0 ? slope_[0] : slope_of(tile, head_of(tile, row));
      }
    }
  }

  /// add_bias_to() does what add_bias() does. The backward pass `KeepsSlopes` on the way.
  template <bool KeepsSlopes = false, class AddBias>
  ATTNJIT_INLINE void apply(const Tile& tile, int block, Fragment<Layout>& s,
                            [[maybe_unused]] AddBias add_bias_to,
                            [[maybe_unused]] ScoreSlopes<Layout>* slopes = nullptr) const {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      if constexpr (Traits::softcap) cap(s, r);
      if constexpr (Traits::softcap && KeepsSlopes)
        s.for_row(r, [&](float x, int j) { slopes->softcap(r, j) = fma(-x, x, 1); });
    }
    if constexpr (Traits::biased) add_bias_to();
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      if constexpr (Traits::alibi) add_alibi(tile, block, s, r);
      if constexpr (Traits::mod_gradients && KeepsSlopes) {
        s.for_row(r, [&](float x, int j) { slopes->score_mod(r, j) = x * unit_before_mod(); });
      } else if constexpr (Traits::score_mod && KeepsSlopes) {
        s.for_row(r, [&](float x, int j) { slopes->score_mod(r, j) = x; });
        modify<typename Traits::ScoreDerivative>(tile, block, slopes->score_mod, r);
      }
      if constexpr (Traits::score_mod) modify<typename Traits::ScoreMod>(tile, block, s, r);
    }
  }

  /// Nothing beyond the bias is read: those scores are masked afterwards.
  ATTNJIT_INLINE void add_bias(const Tile& tile, int block, Fragment<Layout>& s) const {
    using Bias = typename Traits::Bias;
    const TensorRef& bias = score_.bias;
    const int origin = block * Traits::block_keys + Layout::first_column();
    const auto add = [&](auto load) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const Bias* row = bias_row(tile, r);
        s.for_row(r, [&](float& score, int j) {
          score = fma(score, score_.to_natural, widen(load(row, Layout::column(j))));
        });
      }
    };
    if constexpr (HasColumnPairs<Layout>) {
      if (score_.bias_pairs) return add_bias_pairs(load_bias_pairs(tile, block), s);
    }
    // Where keys are neighbours, their offsets are constants in the loads.
    if (bias.column_stride == 1) {
      const int keys = score_.bias_keys - origin;
      add([&](const Bias* row, int column) {
        return column < keys ? (row + origin)[column] : Bias{};
      });
    } else {
      add([&](const Bias* row, int column) {
        return row[min(origin + column, score_.bias_keys - 1) * bias.column_stride];
      });
    }
  }

  /// Each load of a warp touches eight rows, so the L1 cache serves two keys as fast as one. These
  /// are the two halves of add_bias() for a call that has `bias_pairs`.
  ATTNJIT_INLINE BiasPairs load_bias_pairs(const Tile& tile, int block) const {
    const int origin = block * Traits::block_keys + Layout::first_column();
    const int keys = score_.bias_keys - origin;
    BiasPairs pairs;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const auto* words = reinterpret_cast<const BiasWord*>(bias_row(tile, r) + origin);
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; j += 2) {
        const int column = Layout::column(j);
        pairs.words[r][j / 2] = column < keys ? words[column / 2] : BiasWord{};
      }
    }
    return pairs;
  }

  ATTNJIT_INLINE void add_bias_pairs(const BiasPairs& pairs, Fragment<Layout>& s) const {
    struct Pair {
      typename Traits::Bias even, odd;
    };
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; j += 2) {
        const auto pair = __builtin_bit_cast(Pair, pairs.words[r][j / 2]);
        s(r, j) = fma(s(r, j), score_.to_natural, widen(pair.even));
        s(r, j + 1) = fma(s(r, j + 1), score_.to_natural, widen(pair.odd));
      }
    }
  }

 private:
  /// What depends only on a tile's one head is then worked out once, and not for each row.
  ATTNJIT_INLINE static int head_of(const Tile& tile, const Row& row) {
    return has_one_head<Layout> ? tile.heads.begin : row.head();
  }

  ATTNJIT_INLINE float slope_of(const Tile& tile, int head) const {
    return score_.slopes.data != nullptr
               ? *score_.slopes.row<float>(tile.sequence.index, 0, head)
               : default_slope(score_.first_head + head, score_.slope_base);
  }

  ATTNJIT_INLINE const auto* bias_row(const Tile& tile, int r) const {
    using Bias = typename Traits::Bias;
    if constexpr (has_one_head<Layout>) {
      const int last = max(min(tile.sequence.q_len, score_.bias_queries) - 1, 0);
      const u32 query = min(tile.first_query + Layout::first_row() + Layout::row(r), last);
      return score_.bias.row<const Bias>(tile.sequence.index, 0, tile.heads.begin) +
             query * score_.bias.row_stride;
    } else {
      const Row row = lane_row<Layout>(params_, tile, r);
      return score_.bias.row<const Bias>(tile.sequence.index,
                                         min(row.query(), score_.bias_queries - 1), row.head());
    }
  }

  /// Leaves a score as its tanh. The cap itself is part of the next factor that S meets.
  ATTNJIT_INLINE void cap(Fragment<Layout>& s, int r) const {
    s.for_row(r, [&](float& x, int) { x = tanh<Traits::precise>(x * score_.softcap_scale); });
  }

  ATTNJIT_INLINE float unit_before_mod() const {
    return Traits::biased || Traits::alibi ? 1 : score_.to_natural;
  }

  template <class Mod>
  ATTNJIT_INLINE void modify(const Tile& tile, int block, Fragment<Layout>& s, int r) const {
    const Row row = lane_row<Layout>(params_, tile, r);
    const ModRow at = mod_row<Traits>(params_, tile.sequence, row.query(), head_of(tile, row));
    const int origin = block * Traits::block_keys + Layout::first_column();
    const float to_natural = unit_before_mod();
    s.for_row(r, [&](float& score, int j) {
      score = Mod::modify(score * to_natural, at, origin + Layout::column(j), params_.mod_inputs);
    });
  }

  ATTNJIT_INLINE void add_alibi(const Tile& tile, int block, Fragment<Layout>& s, int r) const {
    const Tree<Traits> tree(params_, tile.sequence);
    const int origin = block * Traits::block_keys + Layout::first_column();
    const auto ahead = static_cast<float>(position_[r] - block * Traits::block_keys);
    const float to_natural = Traits::biased ? 1 : score_.to_natural;
    s.for_row(r, [&](float& score, int j) {
      const auto column =
          static_cast<float>(Traits::tree ? tree.key_position(origin + Layout::column(j)) - origin
                                          : Layout::column(j));
      // No visible key lies past a causal query, which saves an instruction.
      constexpr bool looks_back = Traits::causal && !Traits::bidirectional_ranges && !Traits::tree;
      const float penalty = looks_back && !Traits::precise
                                ? fma(slope_[r], column, -slope_[r] * ahead)
                                : -slope_[r] * abs(ahead - column);
      score = fma(score, to_natural, penalty);
    });
  }

  const ForwardParams& params_;
  const ScoreParams& score_;
  int position_[rows];  ///< Each query's position, counted from the lane's first column.
  float slope_[rows];
};

}  // namespace attnjit::device
