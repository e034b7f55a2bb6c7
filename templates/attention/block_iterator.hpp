// The blocks of keys that a tile visits: those of its list that the block mask, if any, does not
// hide.
#pragma once

#include "attention/lanes.hpp"
#include "attention/tile.hpp"

namespace attnjit::device {

/// One row of a block mask's cells. Axes of one element have stride 0.
class CellRow {
 public:
  template <class Traits>
  ATTNJIT_INLINE static CellRow of(const BlockMaskParams& mask, const Sequence& sequence, int row,
                                   int head) {
    if constexpr (Traits::device_lengths && Traits::reads_mask_bits)
      row += mask.bits != nullptr ? sequence.q.row / EvaluatedCell::size : 0;
    return {mask, mask.cells.row<Cell>(sequence.index, row, head)};
  }

  ATTNJIT_INLINE static int row_of(const BlockMaskParams& mask, int query) {
    return min(mask.queries.quotient(query), mask.rows - 1);
  }
  ATTNJIT_INLINE static int column_of(const BlockMaskParams& mask, int key) {
    return min(mask.keys.quotient(key), mask.columns - 1);
  }

  ATTNJIT_INLINE Cell operator[](int column) const {
    return cells_[column * mask_.cells.column_stride];
  }

  /// Only for a mask that has `bits`.
  ATTNJIT_INLINE EvaluatedCell& evaluated(int column) const {
    return reinterpret_cast<EvaluatedCell*>(cells_)[column];
  }

 private:
  ATTNJIT_INLINE CellRow(const BlockMaskParams& mask, Cell* cells) : mask_(mask), cells_(cells) {}

  const BlockMaskParams& mask_;
  Cell* cells_;
};

/// One step of a main loop: a block of keys, and the kinds of block-mask cell that the tile meets
/// in it, as a set of these bits. Without a block mask, every step is `full`. Where a tile's rows
/// are in groups that skip blocks by themselves, each group has four bits of `cells`.
struct Step {
  static constexpr int hidden = 1;
  static constexpr int partial = 2;
  static constexpr int full = 4;
  static constexpr int each_group = 0x1111;
  static constexpr int group_rows = 64;

  int block;
  int cells;

  ATTNJIT_INLINE Step of_group(int group) const { return {block, cells >> 4 * group & 15}; }

  ATTNJIT_INLINE static bool shows_keys(int cells) {
    return (cells & (partial | full) * each_group) != 0;
  }

  template <int Groups>
  ATTNJIT_INLINE bool is_seen_by_all() const {
    constexpr int all = partial * each_group >> 4 * (4 - Groups);
    return ((cells | cells >> 1) & all) == all;
  }

  ATTNJIT_INLINE static int kind_of(Cell cell) {
    if (cell == Cell::hidden) return hidden;
    return cell == Cell::full ? full : partial;
  }
};

template <class Traits>
ATTNJIT_INLINE int step_count(const Tile& tile) {
  return Traits::sparse ? tile.sparse_steps : tile.blocks.count;
}

/// Gives a 1 in the bits of each group that has any of these queries, counted within the tile.
template <int Groups>
ATTNJIT_INLINE int groups_of(const GqaPacking& packing, int first_query, int last_query) {
  if constexpr (Groups == 1) return 1;
  const u32 first_row = first_query * packing.heads;
  const u32 last_row = (last_query + 1) * packing.heads - 1;
  return Step::each_group << 4 * (first_row / Step::group_rows) &
         Step::each_group >> 4 * (3 - last_row / Step::group_rows);
}

/// The kinds of cell that a tile meets in a block of keys; 0 if the tile or the block lies wholly
/// past the end of the sequence.
template <class Traits, int Groups = 1>
ATTNJIT_INLINE int cells_met(const ForwardParams& params, const Tile& tile, int block) {
  const BlockMaskParams& mask = params.block_mask;
  const Sequence& sequence = tile.sequence;
  const int first_key = block * Traits::block_keys;
  const int last_key = min(first_key + Traits::block_keys, sequence.kv_len) - 1;
  const int last_query = min(tile.first_query + params.packing.queries, sequence.q_len) - 1;
  if (last_key < first_key || last_query < tile.first_query) return 0;

  const int last_head = mask.heads > 1 ? tile.heads.end - 1 : tile.heads.begin;
  const int last_row = CellRow::row_of(mask, last_query);
  int kinds = 0;
  ATTNJIT_NO_UNROLL
  for (int head = tile.heads.begin; head <= last_head; ++head) {
    ATTNJIT_NO_UNROLL
    for (int row = CellRow::row_of(mask, tile.first_query); row <= last_row; ++row) {
      const CellRow cells = CellRow::of<Traits>(mask, sequence, row, head);
      const int top = row * mask.queries.value;
      const int bottom = row == last_row ? last_query : top + mask.queries.value - 1;
      const int groups = groups_of<Groups>(params.packing, max(top - tile.first_query, 0),
                                           bottom - tile.first_query);
      ATTNJIT_NO_UNROLL
      for (int column = CellRow::column_of(mask, first_key);
           column <= CellRow::column_of(mask, last_key); ++column)
        kinds |= Step::kind_of(cells[column]) * groups;
    }
  }
  return kinds;
}

/// Goes through the items of a list that a block mask does not wholly hide. cells_of(index) gives
/// the kinds of cell that an item meets. Each lane looks at one item, so a warp scans many at a
/// time.
template <LaneGroup Lanes>
class SparseIterator {
 public:
  struct Found {
    int index;
    int cells;
  };

  template <class CellsOf>
  ATTNJIT_INLINE static int count(int items, CellsOf cells_of) {
    int count = 0;
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < items; first += Lanes::width)
      count += Lanes::count(Step::shows_keys(own_cells(first, items, cells_of)));
    return count;
  }

  /// Once none is left, it gives item 0, as hidden.
  template <class CellsOf>
  ATTNJIT_INLINE Found next(int items, CellsOf cells_of) {
    int lane = 0;
    ATTNJIT_NO_UNROLL
    while ((lane = Lanes::first(Step::shows_keys(cells_))) < 0) {
      if (looked_at_ >= items) return {0, Step::hidden};
      cells_ = own_cells(looked_at_, items, cells_of);
      looked_at_ += Lanes::width;
    }
    const int cells = Lanes::from_lane(cells_, lane);
    if (Lanes::index() == lane) cells_ = 0;
    return {looked_at_ - Lanes::width + lane, cells};
  }

  /// Takes the place of next() where there is no block mask. One lane may call it alone.
  ATTNJIT_INLINE int next_index() { return looked_at_++; }

 private:
  template <class CellsOf>
  ATTNJIT_INLINE static int own_cells(int first, int items, CellsOf cells_of) {
    return first + Lanes::index() < items ? cells_of(first + Lanes::index()) : 0;
  }

  int looked_at_ = 0;
  int cells_ = 0;  ///< What this lane's item meets; 0 once next() has given that item.
};

/// Sets `sparse_steps` to what BlockIterator::count() gives, in a tile that the lanes share. It
/// also drops hidden blocks from the front of the list, so that nothing scans them again.
///
/// Each lane takes a stretch of the list, so that their first loads bring most cells into the
/// cache.
template <class Traits, LaneGroup Lanes>
ATTNJIT_INLINE void count_sparse_steps(const ForwardParams& params, Tile& tile) {
  const int stretch = ceil_div(tile.blocks.count, Lanes::width);
  const int end = min((Lanes::index() + 1) * stretch, tile.blocks.count);
  int count = 0;
  ATTNJIT_NO_UNROLL
  for (int index = Lanes::index() * stretch; index < end; ++index)
    count +=
        Step::shows_keys(cells_met<Traits>(params, tile, block_at<Traits>(tile.blocks, index)));
  const int first = max(Lanes::first(count > 0), 0) * ceil_div(tile.blocks.count, Lanes::width);
  count = Lanes::sum(count);
  if (Lanes::index() != 0) return;
  tile.blocks = tile.blocks.slice(first, tile.blocks.count - first);
  tile.sparse_steps = max(count, 1);
}

template <class Traits, LaneGroup Lanes, int Groups = 1>
class BlockIterator {
 public:
  ATTNJIT_INLINE BlockIterator(const ForwardParams& params, const Tile& tile)
      : params_(params), tile_(tile), blocks_(tile.blocks) {}

  /// Where all blocks are hidden the first is visited, so that no main loop has an empty case.
  ATTNJIT_INLINE int count() const {
    if constexpr (!Traits::sparse) return blocks_.count;
    return max(SparseIterator<Lanes>::count(blocks_.count, cells_of()), 1);
  }

  /// The block at this index of the tile's list, whether the block mask hides it or not.
  ATTNJIT_INLINE int listed(int index) const { return block_at<Traits>(blocks_, index); }

  ATTNJIT_INLINE Step next() {
    if constexpr (!Traits::sparse) return {listed(sparse_.next_index()), Step::full};
    const auto found = sparse_.next(blocks_.count, cells_of());
    return {listed(found.index), found.cells};
  }

 private:
  ATTNJIT_INLINE auto cells_of() const {
    return [this](int index) { return cells_met<Traits, Groups>(params_, tile_, listed(index)); };
  }

  const ForwardParams& params_;
  const Tile& tile_;
  BlockList blocks_;
  SparseIterator<Lanes> sparse_;
};

}  // namespace attnjit::device
