// A block of S. The products of int8 stay integers for as long as they can: their conversions then
// share the waits of the weights, and one instruction compares three of them.
#pragma once

#include "attention/softmax.hpp"

namespace attnjit::device::hopper {

/// Until convert(), the registers hold the bits of a `Sum` each.
template <RowLayout Layout, class Sum>
struct ScoreBlock : Fragment<Layout> {
  static constexpr int rows = Layout::rows;

  ATTNJIT_INLINE void convert() {
    ATTNJIT_UNROLL
    for (float& value : this->values) value = static_cast<float>(__builtin_bit_cast(Sum, value));
  }

  /// Leaves the block converted.
  ATTNJIT_INLINE Floats<rows> row_max(bool is_converted) {
    Floats<rows> found;
    if (is_same<Sum, float> || is_converted) {
      find_lane_max(*this, found.at);
      ATTNJIT_UNROLL
      for (float& own : found.at) own = Layout::row_max(own);
    } else {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        Sum own = sum(r, 0);
        ATTNJIT_UNROLL
        for (int j = 1; j < Layout::slots; ++j) own = max(own, sum(r, j));
        found.at[r] = Layout::row_max(static_cast<float>(own));
      }
      convert();
    }
    return found;
  }

  /// A converted copy, each element of which is made where it is used.
  ATTNJIT_INLINE Fragment<Layout> converted() const {
    ScoreBlock copy = *this;
    copy.convert();
    return copy;
  }

 private:
  ATTNJIT_INLINE Sum sum(int r, int j) const { return __builtin_bit_cast(Sum, (*this)(r, j)); }
};

}  // namespace attnjit::device::hopper
