// A fragment is one lane's part of a matrix in registers. Its layout is the seam between a main
// loop and the attention maths.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

/// How the lanes of a kernel share a matrix such as S or O. A lane holds `slots` columns of each of
/// `rows` rows. Slot j of row r is element index(r, j) of its array, and stands at (first_row() +
/// row(r), first_column() + column(j)) of the tile. Where i and j share no bit, column(j + i) is
/// column(j) + column(i). A layout may have swap_rows(x), by which the lanes of an even row and of
/// the next trade a word. Its slots then come in pairs of neighbouring columns.
template <class L>
concept FragmentLayout = requires(int i) {
  L::rows + L::slots + L::index(i, i);
  L::first_row() + L::row(i);
  L::first_column() + L::column(i);
};

/// Each even slot has an even column, and the next slot the next column.
template <class L>
concept HasColumnPairs = FragmentLayout<L> && requires { L::swap_rows(0U); };

/// A layout that softmax can run on, because it can reduce along rows.
template <class L>
concept RowLayout = FragmentLayout<L> && requires(float x, bool vote) {
  x = L::row_max(x);  // Both reduce over the lanes of a warp that share a row.
  x = L::row_sum(x);
  vote = L::any(vote);  // A vote among the lanes that must branch together.
};

/// Where several warps share each row, combines what they have found in it.
template <class Layout, class Combine>
ATTNJIT_INLINE void join_warps(float (&found)[Layout::rows], [[maybe_unused]] Combine combine) {
  if constexpr (requires { Layout::join_warps(found, combine); })
    Layout::join_warps(found, combine);
}

/// The same registers, seen with rows and columns swapped.
template <FragmentLayout L>
struct Transposed {
  static constexpr int rows = L::slots;
  static constexpr int slots = L::rows;
  static constexpr bool one_head = true;

  ATTNJIT_INLINE static constexpr int index(int r, int j) { return L::index(j, r); }
  ATTNJIT_INLINE static constexpr int row(int r) { return L::column(r); }
  ATTNJIT_INLINE static constexpr int column(int j) { return L::row(j); }
  ATTNJIT_INLINE static int first_row() { return L::first_column(); }
  ATTNJIT_INLINE static int first_column() { return L::first_row(); }
};

template <class L>
L untransposed(const L* layout);
template <class L>
L untransposed(const Transposed<L>* layout);

/// The layout in which a product left the registers.
template <class L>
using Untransposed = decltype(untransposed(static_cast<const L*>(nullptr)));

/// One lane's part of a matrix.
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

  /// The same registers in another layout.
  template <class Other>
  ATTNJIT_INLINE Fragment<Other> as() const {
    Fragment<Other> other;
    ATTNJIT_UNROLL
    for (int i = 0; i < size; ++i) other.values[i] = values[i];
    return other;
  }

  ATTNJIT_INLINE void scale(float factor) {
    ATTNJIT_UNROLL
    for (float& value : values) value *= factor;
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
