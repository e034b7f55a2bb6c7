// Softmax whose P is e4m3, under one reference score for a whole stretch of blocks. It bets that no
// later score is far above that, and P tells when one was. Only then, and for a few blocks after,
// does it search S for its max.
#pragma once

#include "arch/sm90/wgmma.hpp"
#include "attention/softmax.hpp"

namespace attnjit::device::hopper {

/// A block of P, as the operand of a product.
template <int Keys>
struct Fp8Operand {
  u32 words[Keys / 32][4];
};

/// The byte of an e4m3 is close to a linear function of its logarithm. With `Linear` that function
/// makes P, in place of an exponential and a rounding.
template <RowLayout Layout, bool Linear>
class StretchSoftmax {
  static constexpr int rows = Layout::rows;
  // Exponents are in base 2.
  static constexpr int top = 5;         ///< The exponent of P at the reference.
  static constexpr float headroom = 3;  ///< A search raises the reference to a score beyond this.
  /// How far a reference may lie below an earlier one. The folded O grows by as much.
  static constexpr float deepest = 30;
  /// Up to this size, a reference rounds by less than 2^-14 as it joins the exponent's offset.
  static constexpr float offset_limit = 1024;
  static constexpr int searches_after_rise = 3;
  // Eight codes double a weight, and code 56 is 1. The rest centres the error.
  static constexpr float codes = Linear ? 8 : 1;
  static constexpr float first_code = Linear ? 56 - 0.46F : 0;

 public:
  /// Scales must be positive.
  ATTNJIT_INLINE explicit StretchSoftmax(float scale) {
    set_scales([=](int) { return scale; });
  }

  template <class Scale>
  ATTNJIT_INLINE void set_scales(Scale scale) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) scale_[r] = scale(r);
  }

  /// No state outlives a tile, so the bits do not depend on which CTA takes it. On a causal
  /// diagonal the first block has few keys, so the second is searched too.
  ATTNJIT_INLINE void reset() {
    searches_left_ = 2;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) reference_[r] = highest_[r] = -infinity;
  }

  /// `descale` is what the block's rows of S have yet to be multiplied by.
  ATTNJIT_INLINE void enter_block(const float (&descale)[rows]) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) multiplier_[r] = scale_[r] * descale[r];
  }

  ATTNJIT_INLINE bool wants_search() const { return searches_left_ > 0; }

  /// Raises the references that the block outgrows. At the `start` of a stretch, each moves to the
  /// block's max, even if that is lower: one high score cannot then flush the rest of its row.
  ATTNJIT_INLINE Rescale<rows> search(Fragment<Layout>& s, const Floats<rows>& row_max,
                                      bool start) {
    Rescale<rows> rescale{};
    bool rises = false;
    bool lacks_offset = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float peak = product(row_max.at[r], multiplier_[r]);
      const float previous = reference_[r];
      const bool outgrows = peak - previous > headroom;  // A sum would round if they are huge.
      if (start || outgrows) reference_[r] = max(peak, highest_[r] - deepest);
      highest_[r] = max(highest_[r], reference_[r]);
      rescale.factor[r] = exp2(previous - finite(reference_[r]));
      offset_[r] = fma(codes, top - finite(reference_[r]), first_code);
      rises |= outgrows && previous != -infinity;
      lacks_offset |= abs(reference_[r]) > offset_limit;  // So does a row that has seen no key.
    }
    const bool has_risen = Layout::any(rises);
    searches_left_ = has_risen ? searches_after_rise : max(searches_left_ - 1, 0);
    if (Layout::any(lacks_offset)) subtract_references(s);
    rescale.needed = start || has_risen;
    return rescale;
  }

  /// Makes P, after a search.
  template <int Keys>
  ATTNJIT_INLINE void weigh(const Fragment<Layout>& s, Fp8Operand<Keys>& p) const {
    ATTNJIT_UNROLL
    for (int i = 0; i < Keys / 8; ++i) {
      const int r = i % 2;
      float x[4];
      ATTNJIT_UNROLL
      for (int j = 0; j < 4; ++j) {
        x[j] = fma(s(r, i / 2 * 4 + j), codes * multiplier_[r], offset_[r]);
        if constexpr (!Linear) x[j] = exp2(x[j]);
      }
      p.words[i / 4][i % 4] =
          Linear ? pack_bytes(x)
                 : join_pairs(pack<fp8_e4m3>(x[0], x[1]), pack<fp8_e4m3>(x[2], x[3]));
    }
  }

  /// Makes P with no search. It fails if an element is too large for e4m3.
  template <int Keys>
  ATTNJIT_INLINE bool try_to_weigh(const Fragment<Layout>& s, Fp8Operand<Keys>& p) const {
    weigh(s, p);
    u32 high_bits = 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < Keys / 8; ++i) {
      const u32 word = p.words[i / 4][i % 4];
      // A linear code is too large from 127 on. A rounded one stops at 126.
      high_bits |= Linear ? word | (word + 0x01010101) : word + 0x02020202;
    }
    return !Layout::any((high_bits & 0x80808080) != 0);
  }

  /// `sums` are those of each row's P, under its last reference.
  ATTNJIT_INLINE RowTotals<rows> finish(const Floats<rows>& sums) const {
    RowTotals<rows> totals{};
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const bool blind = reference_[r] == -infinity;
      totals.inverse_sum[r] = blind ? 0 : reciprocal(sums.at[r]);
      totals.sum[r] = blind ? 0 : sums.at[r] / (1 << top);
      totals.row_max[r] = product(reference_[r], ln_2);
    }
    return totals;
  }

 private:
  /// It is never fused into an addition, so equal products have equal bits.
  ATTNJIT_INLINE static float product(float a, float b) { return fma(a, b, 0); }

  ATTNJIT_INLINE static float finite(float x) { return x == -infinity ? 0 : x; }

  /// Serves this block alone, so the next is searched too.
  ATTNJIT_INLINE void subtract_references(Fragment<Layout>& s) {
    searches_left_ = max(searches_left_, 1);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      s.for_row(r, [&](float& score, int) {
        score = product(score, multiplier_[r]) - finite(reference_[r]);
      });
      multiplier_[r] = 1;
      offset_[r] = fma(codes, top, first_code);
    }
  }

  float scale_[rows];
  float multiplier_[rows];  ///< An exponent is S * multiplier + offset.
  float offset_[rows];
  float reference_[rows];  ///< It is scaled, and so in the unit of the exponents.
  float highest_[rows];    ///< Of the row's references so far.
  int searches_left_;
};

}  // namespace attnjit::device::hopper
