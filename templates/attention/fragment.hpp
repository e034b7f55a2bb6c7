// The seam between a main loop and the attention maths.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

/// How the lanes of a kernel share a matrix of scores or outputs. A lane holds `slots` columns of
/// each of `rows` rows. Slot j of row r is element index(r, j) of its array, and stands at
/// (first_row() + row(r), first_column() + column(j)) of the tile. Where i and j share no bit,
/// column(j + i) is column(j) + column(i).
template <class L>
concept FragmentLayout = requires(int i, float x, bool vote) {
  L::rows + L::slots + L::index(i, i);
  L::first_row() + L::row(i);
  L::first_column() + L::column(i);
  x = L::row_max(x);    // Over the lanes that share a row.
  x = L::row_sum(x);    // Likewise.
  vote = L::any(vote);  // Over the lanes that must branch together.
};

/// One lane's share of a matrix.
template <FragmentLayout Layout>
struct Fragment {
  static constexpr int size = Layout::rows * Layout::slots;
  float values[size];

  ATTNJIT_INLINE float& operator()(int r, int j) { return values[Layout::index(r, j)]; }
  ATTNJIT_INLINE float operator()(int r, int j) const { return values[Layout::index(r, j)]; }

  /// Calls visit(value, j) on each slot of row r.
  template <class Visitor>
  ATTNJIT_INLINE void for_row(int r, Visitor visit) {
    ATTNJIT_UNROLL
    for (int j = 0; j < Layout::slots; ++j) visit((*this)(r, j), j);
  }

  ATTNJIT_INLINE void clear() {
    ATTNJIT_UNROLL
    for (int i = 0; i < size; ++i) values[i] = 0;
  }

  ATTNJIT_INLINE void scale_rows(const float (&factor)[Layout::rows]) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) for_row(r, [&](float& x, int) { x *= factor[r]; });
  }
};

}  // namespace attnjit::device
