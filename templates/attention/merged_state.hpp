// Merges results of attention over different keys, each weighted by its share of the softmax sum.
//
// Batch-invariant calls need the same bits from every kernel that merges. So each product that
// feeds a sum is an explicit FMA, which leaves the compiler no choice.
#pragma once

#include "core/maths.hpp"

namespace attnjit::device {

/// A row's softmax denominator, which is sum * exp(row_max).
struct Denominator {
  float row_max = -infinity;
  float sum = 0;

  /// What the two sides' O are multiplied by before they are added.
  struct Weights {
    float own, other;
  };

  ATTNJIT_INLINE Weights add(const Denominator& other) {
    const float new_max = max(row_max, other.row_max);
    const float base = new_max == -infinity ? 0 : new_max;
    const Weights weights{exp2((row_max - base) * log2_e), exp2((other.row_max - base) * log2_e)};
    sum = fma(sum, weights.own, other.sum * weights.other);
    row_max = new_max;
    return weights;
  }

  /// Adding zero gives every zero the same sign.
  ATTNJIT_INLINE float divide(float x) const { return fma(x, sum == 0 ? 0 : reciprocal(sum), 0); }
  ATTNJIT_INLINE float lse() const { return fma(log2(sum), ln_2, row_max); }
};

/// Some columns of a row of O, not yet divided by their denominator.
template <int Columns>
struct MergedState {
  Denominator denominator;
  float values[Columns] = {};

  /// The values of a state that has seen no key must be zero.
  ATTNJIT_INLINE void add(const MergedState& other) {
    const auto weights = denominator.add(other.denominator);
    ATTNJIT_UNROLL
    for (int i = 0; i < Columns; ++i)
      values[i] = fma(values[i], weights.own, other.values[i] * weights.other);
  }

  /// For a state whose row max is known not to exceed this one's.
  ATTNJIT_INLINE void add_below(const MergedState& other) {
    const float base = denominator.row_max == -infinity ? 0 : denominator.row_max;
    const float weight = exp2((other.denominator.row_max - base) * log2_e);
    denominator.sum = fma(other.denominator.sum, weight, denominator.sum);
    ATTNJIT_UNROLL
    for (int i = 0; i < Columns; ++i) values[i] = fma(other.values[i], weight, values[i]);
  }

  /// An attention sink joins the denominator, and has no value.
  ATTNJIT_INLINE void add_sink(float sink) { add({{sink, 1}, {}}); }

  ATTNJIT_INLINE float value(int i) const { return denominator.divide(values[i]); }
};

}  // namespace attnjit::device
