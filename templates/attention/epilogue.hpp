// Finishes a tile: where each row goes, its LSE, and the division by the softmax sum.
#pragma once

#include "attention/scheduler.hpp"
#include "attention/softmax.hpp"

namespace attnjit::device {

template <class Traits, FragmentLayout Layout>
class Epilogue {
  using Element = typename Traits::Element;
  static constexpr int rows = Layout::rows;

 public:
  ATTNJIT_INLINE Epilogue(const ForwardParams& params, const Tile& tile)
      : params_(params), tile_(tile) {}

  ATTNJIT_INLINE void write_lse(const RowTotals<rows>& totals) const {
    if (params_.lse.data == nullptr || Layout::first_column() != 0) return;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (exists(r)) *address<float>(params_.lse, r) = totals.lse[r];
    }
  }

  /// Calls store(r, row's address, whether the row exists) on every lane, so that it may shuffle.
  template <class Store>
  ATTNJIT_INLINE void write_output(Fragment<Layout>& output, const RowTotals<rows>& totals,
                                   Store store) const {
    clear_blind_rows(output, totals);
    output.scale_rows(totals.inverse_sum);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) store(r, address<Element>(params_.out, r), exists(r));
  }

 private:
  ATTNJIT_INLINE int query(int r) const {
    return tile_.first_query + Layout::first_row() + Layout::row(r);
  }

  ATTNJIT_INLINE bool exists(int r) const { return query(r) < tile_.sequence.q_len; }

  template <class T>
  ATTNJIT_INLINE T* address(const TensorRef& tensor, int r) const {
    return tensor.row<T>(tile_.sequence.batch, query(r), tile_.head);
  }

  /// A row that sees no key is 0 even where hidden V rows hold NaN.
  ATTNJIT_INLINE static void clear_blind_rows(Fragment<Layout>& output,
                                              const RowTotals<rows>& totals) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const bool blind = totals.inverse_sum[r] == 0;
      if (Layout::any(blind)) output.for_row(r, [&](float& x, int) { x = blind ? 0 : x; });
    }
  }

  const ForwardParams& params_;
  const Tile& tile_;
};

}  // namespace attnjit::device
