// The partial results of split tiles, in the call's workspace.
#pragma once

#include "attention/tile.hpp"

namespace attnjit::device {

/// A slot has a record and tile_rows rows. Every worker writes both its records on every call, and
/// the rows of a split tile that exist. The merge reads nothing else.
template <class Traits>
class Partials {
 public:
  static constexpr int slots_per_worker = 2;
  /// The output, normalised; then its peak and sum, and padding to 16 bytes.
  static constexpr int row_floats = Traits::v_head_dim + 4;
  static constexpr int peak_column = Traits::v_head_dim;
  static constexpr int sum_column = peak_column + 1;

  ATTNJIT_INLINE explicit Partials(const ForwardParams& params) : workspace_(params.workspace) {}

  /// Its `split.parts` is 0 if the slot is unused.
  ATTNJIT_INLINE Tile& record(int slot) const {
    return static_cast<Tile*>(workspace_.records)[slot];
  }

  ATTNJIT_INLINE float* row(int slot, int row) const {
    return workspace_.partials + i64{slot * Traits::tile_rows + row} * row_floats;
  }

 private:
  const WorkspaceParams& workspace_;
};

/// Merges results over different keys, one at a time.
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
