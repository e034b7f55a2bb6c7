// The blocks that a tile visits: those of its list that the block mask, if any, does not hide.
#pragma once

#include "attention/lanes.hpp"
#include "attention/tile.hpp"

namespace attnjit::device {

/// One row of a block mask's cells. Axes of one element have stride 0.
class CellRow {
 public:
  ATTNJIT_INLINE CellRow(const BlockMaskParams& mask, int batch, int row, int head)
      : mask_(mask), cells_(mask.cells.row<Cell>(batch, row, head)) {}

  ATTNJIT_INLINE static int row_of(const BlockMaskParams& mask, int query) {
    return min(mask.queries.quotient(query), mask.rows - 1);
  }
  ATTNJIT_INLINE static int column_of(const BlockMaskParams& mask, int key) {
    return min(mask.keys.quotient(key), mask.columns - 1);
  }

  ATTNJIT_INLINE Cell operator[](int column) const {
    return cells_[column * mask_.cells.column_stride];
  }

 private:
  const BlockMaskParams& mask_;
  const Cell* cells_;
};

/// A block to visit, and the kinds of cell that it meets.
struct Step {
  static constexpr int hidden = 1;
  static constexpr int partial = 2;
  static constexpr int full = 4;

  int block;
  int cells;
};

template <class Traits>
ATTNJIT_INLINE int step_count(const Tile& tile) {
  return Traits::sparse ? tile.sparse_steps : tile.blocks.count;
}

/// Under a block mask the lanes look at a block each. Otherwise one lane may walk alone.
template <class Traits, LaneGroup Lanes>
class BlockWalk {
 public:
  ATTNJIT_INLINE BlockWalk(const ForwardParams& params, const Tile& tile)
      : params_(params), tile_(tile), blocks_(tile.blocks) {}

  /// Where all blocks are hidden the first is visited, so that no main loop has an empty case.
  ATTNJIT_INLINE int count() const {
    if constexpr (!Traits::sparse) return blocks_.count;
    int count = 0;
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < blocks_.count; first += Lanes::width)
      count += Lanes::count(cells_of(first + Lanes::index()) > Step::hidden);
    return max(count, 1);
  }

  /// Of the tile's list, hidden or not.
  ATTNJIT_INLINE int listed(int index) const { return block_at<Traits>(blocks_, index); }

  ATTNJIT_INLINE Step next() {
    if constexpr (!Traits::sparse) return {listed(looked_at_++), Step::full};
    int lane = 0;
    ATTNJIT_NO_UNROLL
    while ((lane = Lanes::first(cells_ > Step::hidden)) < 0) {
      if (looked_at_ >= blocks_.count) return {listed(0), Step::hidden};
      cells_ = cells_of(looked_at_ + Lanes::index());
      looked_at_ += Lanes::width;
    }
    const int cells = Lanes::from_lane(cells_, lane);
    if (Lanes::index() == lane) cells_ = 0;
    return {listed(looked_at_ - Lanes::width + lane), cells};
  }

 private:
  ATTNJIT_INLINE int cells_of(int index) const {
    const BlockMaskParams& mask = params_.block_mask;
    const Sequence& sequence = tile_.sequence;
    const int first_key = listed(index) * Traits::block_keys;
    const int last_key = min(first_key + Traits::block_keys, sequence.kv_len) - 1;
    const int last_query = min(tile_.first_query + params_.packing.queries, sequence.q_len) - 1;
    if (index >= blocks_.count || last_key < first_key || last_query < tile_.first_query) return 0;

    const int last_head = mask.heads > 1 ? tile_.heads.end - 1 : tile_.heads.begin;
    int kinds = 0;
    ATTNJIT_NO_UNROLL
    for (int head = tile_.heads.begin; head <= last_head; ++head) {
      ATTNJIT_NO_UNROLL
      for (int row = CellRow::row_of(mask, tile_.first_query);
           row <= CellRow::row_of(mask, last_query); ++row) {
        const CellRow cells(mask, sequence.index, row, head);
        ATTNJIT_NO_UNROLL
        for (int column = CellRow::column_of(mask, first_key);
             column <= CellRow::column_of(mask, last_key); ++column)
          kinds |= kind_of(cells[column]);
      }
    }
    return kinds;
  }

  ATTNJIT_INLINE static int kind_of(Cell cell) {
    if (cell == Cell::hidden) return Step::hidden;
    return cell == Cell::full ? Step::full : Step::partial;
  }

  const ForwardParams& params_;
  const Tile& tile_;
  BlockList blocks_;
  int looked_at_ = 0;
  int cells_ = 0;  ///< Of this lane's block, until it is visited.
};

}  // namespace attnjit::device
