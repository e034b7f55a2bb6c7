// The rows of a tensor that a tile of queries or a block of keys stands for.
#pragma once

#include "attention/backward/key_schedule.hpp"
#include "attention/tile.hpp"
#include "core/fragment.hpp"

namespace attnjit::device {

/// Some rows of one head of a tensor. Those from `count` on are not read or written.
struct Rows {
  const TensorRef* tensor;
  Origin origin;
  int head;
  int count;

  template <class Element>
  ATTNJIT_INLINE Element* at(int row) const {
    return tensor->row<Element>(origin.batch, origin.row + row, head);
  }

  /// Rounds and writes a lane's part of them.
  template <class Element, class Layout>
  ATTNJIT_INLINE void write(const Fragment<Layout>& sums) const {
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const int row = Layout::first_row() + Layout::row(r);
      Layout::store_row(sums.values, r, at<Element>(row), row < count);
    }
  }
};

template <class Traits>
ATTNJIT_INLINE Rows rows_of(const TensorRef& tensor, const Tile& tile) {
  const Sequence& sequence = tile.sequence;
  return {&tensor,
          {sequence.q.batch, sequence.q.row + tile.first_query},
          tile.heads.begin,
          sequence.q_len - tile.first_query};
}

template <class Traits>
ATTNJIT_INLINE Rows rows_of(const TensorRef& tensor, const KeyTile& keys) {
  const Sequence& sequence = keys.sequence;
  const int first = keys.block * Traits::block_keys;
  return {
      &tensor, {sequence.kv.batch, sequence.kv.row + first}, keys.kv_head, sequence.kv_len - first};
}

/// dQ is written for the rows of padding too.
template <class Traits>
ATTNJIT_INLINE Rows d_q_rows(const BackwardParams& params, const Tile& tile) {
  Rows rows = rows_of<Traits>(params.d_q, tile);
  rows.count = tile.sequence.q_rows - tile.first_query;
  return rows;
}

}  // namespace attnjit::device
