// Online softmax in base 2, which turns one block of S at a time into P.
#pragma once

#include "core/fragment.hpp"
#include "core/maths.hpp"
#include "core/numbers.hpp"

namespace attnjit::device {

/// What each row of O must be multiplied by before the new block's P V is added.
template <int Rows>
struct Rescale {
  bool needed;
  float factor[Rows];
};

/// The softmax statistics of finished rows. A row's denominator is sum * exp(row_max). The two stay
/// apart, because beside a large row max an LSE has no digits left for the sum.
template <int Rows>
struct RowTotals {
  /// What O is multiplied by; 0 for a row that saw no key. It allows for the rounding of P, and so
  /// is not quite 1 / sum.
  float inverse_sum[Rows];
  float sum[Rows];
  float row_max[Rows];
  float largest_p[Rows];  ///< This lane's, and so not the same in all lanes of a row.

  ATTNJIT_INLINE float lse(int r) const { return fma(log2(sum[r]), ln_2, row_max[r]); }

  /// This lane's largest score, which a stale `row_max` may be below.
  ATTNJIT_INLINE float lane_max(int r) const { return fma(log2(largest_p[r]), ln_2, row_max[r]); }
};

/// Finds each row's max over this lane's scores alone. A lane with few rows runs two chains of
/// comparisons for each, so that no instruction waits for the one before it.
template <class Layout>
ATTNJIT_INLINE void find_lane_max(Fragment<Layout>& s, float (&lane_max)[Layout::rows]) {
  constexpr int chains = Layout::rows <= 2 && Layout::slots > 1 ? 2 : 1;
  ATTNJIT_UNROLL
  for (int r = 0; r < Layout::rows; ++r) {
    float own[chains] = {};
    s.for_row(r, [&](float score, int j) {
      own[j % chains] = j < chains ? score : max(own[j % chains], score);
    });
    lane_max[r] = chains == 1 ? own[0] : max(own[0], own[chains - 1]);
  }
}

/// P = exp2((S - row max) * scale), where the row max may be stale: it is kept until an element of
/// P would pass 2^Headroom. So most blocks need no exchange between lanes, and no rescaling of O.
/// A row's result never depends on other rows.
///
/// With no headroom the row max is the true one, and the largest element of P is exactly 1. Under a
/// stale max that element is rounded to `PvOperand` for P V, and where one key dominates the row,
/// the error would scale the whole of O. So O's divisor takes each lane's largest element as
/// rounded. The LSE does not, since the backward pass recomputes P from it.
template <RowLayout Layout, int Headroom = 0, class PvOperand = float>
class Softmax {
 protected:
  static constexpr int rows = Layout::rows;
  static constexpr bool lazy = Headroom > 0;
  static constexpr bool counts_rounding = lazy && !is_same<PvOperand, float>;
  /// An exponent is one FMA, S * scale - shift, where the shift is row max * scale. Up to this size
  /// the shift rounds by less than 2^-14. A larger row max is subtracted from S beforehand.
  static constexpr float shift_limit = lazy ? 1024 : 0;

 public:
  /// Scales must be positive.
  ATTNJIT_INLINE explicit Softmax(float scale) {
    set_scales([=](int) { return scale; });
    reset();
  }

  /// Gives row r the scale scale(r). The rows must have seen no key yet.
  template <class Scale>
  ATTNJIT_INLINE void set_scales(Scale scale) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) scale_[r] = scale(r);
  }

  ATTNJIT_INLINE void reset() {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      row_max_[r] = lane_max_[r] = -infinity;
      row_sum_[r] = 0;
    }
  }

  /// Turns a block of S into P, in place. `first` says that it is the rows' first block, which
  /// spares the vote on whether to update the row max.
  ATTNJIT_INLINE Rescale<rows> step(Fragment<Layout>& s, bool first = false) {
    return step(s, first, [](const float (&)[rows]) {});
  }

  /// This form calls rescale_o(factors) if O needs it, so that no branch follows the exponentials.
  template <class RescaleO>
  ATTNJIT_INLINE Rescale<rows> step(Fragment<Layout>& s, bool first, RescaleO rescale_o) {
    float lane_max[rows];
    float shift[rows];
    find_lane_max(s, lane_max);
    if constexpr (lazy) {
      // The block's max and the running one then share a register.
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) lane_max[r] = lane_max_[r] = max(lane_max[r], lane_max_[r]);
    }
    const Rescale<rows> rescale = update_max(s, lane_max, first, shift, rescale_o);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      s.for_row(r, [&](float& score, int) {
        score = p_of(score, r, shift);
        row_sum_[r] += score;
      });
    }
    return rescale;
  }

  /// Adds up the lanes' row sums, after the last block.
  ATTNJIT_INLINE RowTotals<rows> finish() const {
    float shift[rows];
    float largest_p[rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float large_max = subtracted(row_max_[r], r);
      shift[r] = (finite(row_max_[r]) - large_max) * scale_[r];
      largest_p[r] = lazy ? p_of(lane_max_[r] - large_max, r, shift) : 1;
    }
    return totals_with(largest_p);
  }

 protected:
  /// `largest_p` has this lane's largest element of P in each row.
  ATTNJIT_INLINE RowTotals<rows> totals_with(const float (&largest_p)[rows]) const {
    RowTotals<rows> totals{};
    float rounding[rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      totals.sum[r] = Layout::row_sum(row_sum_[r]);
      rounding[r] = 0;
      if constexpr (counts_rounding)
        rounding[r] = Layout::row_sum(rounding_error<PvOperand>(largest_p[r]));
    }
    const auto add = [](float a, float b) { return a + b; };
    join_warps<Layout>(totals.sum, add);
    if constexpr (counts_rounding) join_warps<Layout>(rounding, add);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      totals.inverse_sum[r] = totals.sum[r] == 0 ? 0 : reciprocal(totals.sum[r] + rounding[r]);
      // A plain product could be fused into a subtraction by one kernel, and not by another.
      totals.row_max[r] = fma(row_max_[r], scale_[r] * ln_2, 0);
      totals.largest_p[r] = largest_p[r];
    }
    return totals;
  }

  ATTNJIT_INLINE float p_of(float score, int r, const float (&shift)[rows]) const {
    return exp2(fma(score, scale_[r], -shift[r]));
  }

  /// Raises the row max of the rows that outgrow it, has O rescaled, and sets the shifts.
  template <class RescaleO>
  ATTNJIT_INLINE Rescale<rows> update_max(Fragment<Layout>& s, const float (&lane_max)[rows],
                                          bool first, float (&shift)[rows], RescaleO rescale_o) {
    bool must_update = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      shift[r] = finite(row_max_[r]) * scale_[r];
      must_update |= outgrows(lane_max[r], r);
      must_update |= abs(shift[r]) > shift_limit;
    }

    Rescale<rows> rescale{!lazy || first || Layout::any(must_update), {}};
    if (rescale.needed) {
      raise_max(lane_max, rescale.factor);
      rescale_o(rescale.factor);
      choose_shifts(s, shift, row_max_);
    }
    return rescale;
  }

  ATTNJIT_INLINE bool outgrows(float score, int r) const {
    return (score - row_max_[r]) * scale_[r] > Headroom;
  }

  /// Keeps -inf - -inf out of the rows that have seen no key yet.
  ATTNJIT_INLINE static float finite(float row_max) { return row_max == -infinity ? 0 : row_max; }

  /// Rescales the row sums, and gives the factors by which O must follow.
  ATTNJIT_INLINE void raise_max(const float (&lane_max)[rows], float (&factor)[rows]) {
    float block_max[rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) block_max[r] = Layout::row_max(lane_max[r]);
    join_warps<Layout>(block_max, [](float a, float b) { return max(a, b); });
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float previous = row_max_[r];
      if (outgrows(block_max[r], r)) row_max_[r] = block_max[r];
      factor[r] = exp2((previous - finite(row_max_[r])) * scale_[r]);
      row_sum_[r] *= factor[r];
    }
  }

  /// What is subtracted from S beforehand: the row max if it is too large for a shift, else 0.
  ATTNJIT_INLINE float subtracted(float row_max, int r) const {
    return abs(finite(row_max) * scale_[r]) > shift_limit ? row_max : 0;
  }

  ATTNJIT_INLINE void choose_shifts(Fragment<Layout>& s, float (&shift)[rows],
                                    const float (&row_max)[rows]) const {
    bool any_large = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      shift[r] = finite(row_max[r]) * scale_[r];
      any_large |= abs(shift[r]) > shift_limit;
    }
    if (lazy && !Layout::any(any_large)) return;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float large_max = subtracted(row_max[r], r);
      s.for_row(r, [&](float& score, int) { score -= large_max; });
      if (abs(shift[r]) > shift_limit) shift[r] = 0;
    }
  }

  float scale_[rows];
  float row_max_[rows];   ///< May be stale.
  float row_sum_[rows];   ///< This lane's part of the sum of P.
  float lane_max_[rows];  ///< This lane's largest score, if the row max may be stale.
};

}  // namespace attnjit::device
