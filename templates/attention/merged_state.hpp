// Joins results of attention over different keys.
#pragma once

#include "core/maths.hpp"

namespace attnjit::device {

template <int Columns>
struct MergedState {
  float peak = -infinity;
  float sum = 0;
  float values[Columns] = {};

  /// `other` is not yet divided by `other_sum`. A peak of -inf is neutral, unless its sum is NaN.
  ATTNJIT_INLINE void add(float other_peak, float other_sum, const float (&other)[Columns]) {
    if (other_peak == -infinity && other_sum >= 0) return;
    const float new_peak = max(peak, other_peak);
    const float keep = exp2((peak - new_peak) * log2_e);
    const float take = exp2((other_peak - new_peak) * log2_e);
    ATTNJIT_UNROLL
    for (int i = 0; i < Columns; ++i) values[i] = fma(values[i], keep, other[i] * take);
    sum = fma(sum, keep, other_sum * take);
    peak = new_peak;
  }

  ATTNJIT_INLINE float value(int i) const { return sum == 0 ? 0 : values[i] * reciprocal(sum); }
  ATTNJIT_INLINE float lse() const { return fma(log2(sum), ln_2, peak); }
};

}  // namespace attnjit::device
