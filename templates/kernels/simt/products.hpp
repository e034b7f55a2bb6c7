// Matrix products in plain fp32 arithmetic, on rows of any dtype, strides and width.
#pragma once

#include "arch/row_lanes.hpp"
#include "arch/scaled_row.hpp"
#include "attention/tile.hpp"
#include "core/fragment.hpp"

namespace attnjit::device::simt {

inline constexpr int row_lanes = 16;

/// Sixteen lanes share four rows and take their columns in turn.
template <int Columns>
struct Layout : RowLanes<row_lanes> {
  static_assert(Columns % row_lanes == 0);
  static constexpr int rows = 4;
  static constexpr int slots = Columns / row_lanes;

  ATTNJIT_INLINE static constexpr int index(int r, int j) { return r * slots + j; }
  ATTNJIT_INLINE static constexpr int row(int r) { return r; }
  ATTNJIT_INLINE static constexpr int column(int j) { return j * row_lanes; }
  ATTNJIT_INLINE static int first_row() { return thread_index() / row_lanes * rows; }
  ATTNJIT_INLINE static int first_column() { return thread_index() % row_lanes; }
};

/// A matrix in shared memory. The spare column spreads each column over the banks.
template <int Rows, int Columns>
using Staged = float[Rows][Columns + 1];

template <class Element>
ATTNJIT_INLINE float value_at(const Element* row, const TensorRef& tensor, int column) {
  return row != nullptr ? widen(row[column * tensor.column_stride]) : 0;
}

template <class Traits>
ATTNJIT_INLINE float value_at(const ScaledRow<Traits>& row, const TensorRef& /*tensor*/,
                              int column) {
  return row.data != nullptr ? row.at(column) : 0;
}

/// This object lies in shared memory. A source is a function that gives the address of a row of its
/// tensor, or null for a row of zeros.
template <class Traits>
class Products {
  using Scores = Layout<Traits::block_keys>;
  static constexpr int depth = 32;  ///< Terms of a product that are staged at a time.
  static_assert(Traits::tile_rows == Traits::threads / row_lanes * Scores::rows);

 public:
  /// Returns factor * left right^T, such as S = Q K^T.
  template <class Left, class Right>
  ATTNJIT_INLINE Fragment<Scores> multiply_rows(const TensorRef& left, Left left_source,
                                                const TensorRef& right, Right right_source,
                                                int terms, float factor = 1) {
    Fragment<Scores> scores{};
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < terms; first += depth) {
      stage(left_, left, {first, terms}, left_source, factor);
      stage(right_, right, {first, terms}, right_source);
      multiply(
          scores, [&](int row, int term) { return left_[row][term]; },
          [&](int term, int column) { return right_[column][term]; });
    }
    return scores;
  }

  /// Adds `weights` times some columns of the tensor's rows to `sums`, such as O += P V.
  template <class Source>
  ATTNJIT_INLINE void add_weighted_rows(Fragment<Scores> weights, const TensorRef& tensor,
                                        Source source, Interval columns,
                                        Fragment<Layout<Traits::tile_columns>>& sums) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Scores::rows; ++r) {
      float* row = weights_[Scores::first_row() + r] + Scores::first_column();
      weights.for_row(r, [&](float weight, int j) { row[Scores::column(j)] = weight; });
    }
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < Traits::block_keys; first += depth) {
      stage(rows_, tensor, columns, [&](int row) { return source(first + row); });
      multiply(
          sums, [&](int row, int term) { return weights_[row][first + term]; },
          [&](int term, int column) { return rows_[term][column]; });
    }
  }

 private:
  /// Copies some columns of the rows, and pads them with zeros.
  template <int Rows, int PaddedColumns, class Source>
  ATTNJIT_INLINE static void stage(float (&staged)[Rows][PaddedColumns], const TensorRef& tensor,
                                   Interval columns, Source source, float factor = 1) {
    constexpr int width = PaddedColumns - 1;
    for (int i = thread_index(); i < Rows * width; i += Traits::threads) {
      const auto row = source(i / width);
      const int column = columns.begin + i % width;
      staged[i / width][i % width] =
          column < columns.end ? factor * value_at(row, tensor, column) : 0;
    }
  }

  /// result += left * right over the staged terms, given as left(row, term), right(term, column).
  template <class L, class Left, class Right>
  ATTNJIT_INLINE static void multiply(Fragment<L>& result, Left left, Right right) {
    sync_cta();
    for (int term = 0; term < depth; ++term) {
      ATTNJIT_UNROLL
      for (int r = 0; r < L::rows; ++r) {
        const float a = left(L::first_row() + L::row(r), term);
        result.for_row(r, [&](float& sum, int j) {
          sum = fma(a, right(term, L::first_column() + L::column(j)), sum);
        });
      }
    }
    sync_cta();
  }

  Staged<Traits::tile_rows, depth> left_;
  Staged<Traits::block_keys, depth> right_;
  Staged<Traits::tile_rows, Traits::block_keys> weights_;
  Staged<depth, Traits::tile_columns> rows_;
};

}  // namespace attnjit::device::simt
