// A piece of work: some queries and heads of one sequence, and the blocks of keys that they visit.
#pragma once

#include "attention/sequence.hpp"

namespace attnjit::device {

/// [begin, end), empty where end <= begin.
struct Interval {
  int begin;
  int end;

  ATTNJIT_INLINE bool contains(int x) const { return x >= begin && x < end; }
  ATTNJIT_INLINE bool meets(Interval other) const {
    return max(begin, other.begin) < min(end, other.end);
  }
};

/// The blocks that hold the first `leading` keys, and those of a band. There is always at least
/// one, hidden if need be, so that no main loop has an empty case.
template <class Size>
ATTNJIT_INLINE BlockList list_blocks(int leading_keys, Interval band, Size block_keys) {
  const int leading = ceil_div(leading_keys, block_keys);
  const int begin = max(band.begin / block_keys, leading);
  const int end = band.begin < band.end ? ceil_div(band.end, block_keys) : 0;
  if (end <= begin) return {max(leading, 1) - 1, max(leading, 1), 0, 0};
  return {end - 1, end - begin + leading, end - begin, begin - leading};
}

template <class Traits>
ATTNJIT_INLINE int block_at(const BlockList& blocks, int step) {
  if constexpr (Traits::scans_keys) return blocks.scanned_at(step);
  return Traits::leading_keys ? blocks.at(step) : blocks.last - step;
}

/// What becomes of one chunk of a batch-invariant tile. See schedule/chunks.hpp.
struct Subtotals {
  u8 added;    ///< A bit for each level of the tree whose subtotal is merged with it.
  u8 kept_at;  ///< The level at which the result then waits, or `merge_levels` after the last
               ///< chunk.
};

/// Under split-KV, several CTAs share a tile's blocks, and each writes a partial result.
struct Split {
  int parts;  ///< 0 for a tile that is whole.
  int row;    ///< This part's partial result for the first head of the sequence's first query.
  Subtotals subtotals;
};

/// A Q tile. Its rows are `heads` times the queries from `first_query` on.
struct alignas(16) Tile {
  Sequence sequence;
  int first_query;
  Interval heads;
  int kv_head;  ///< Where a tile has two, the number of the pair.
  BlockList blocks;
  Split split;
  union {
    int sparse_steps;   ///< How many of the blocks a block mask leaves, once they are counted.
    int masked_blocks;  ///< A bit for each block in which a scan has found a hidden key.
  };
  u16 spare[4];  ///< Alignment leaves this room, in which a family may keep notes of its own.

  /// A tile with no blocks ends a worker's share.
  ATTNJIT_INLINE bool is_end() const { return blocks.count == 0; }
};

/// What one row of a tile stands for.
class Row {
 public:
  ATTNJIT_INLINE Row(const Tile& tile, const GqaPacking& packing, int row)
      : tile_(tile),
        step_(row * packing.reciprocal >> 16),
        head_(tile.heads.begin + row - step_ * packing.heads),
        spare_steps_(packing.queries - step_) {}

  /// A row exists if it has a place in the output. One that exists is a query or padding.
  ATTNJIT_INLINE bool exists() const { return is_below(tile_.sequence.q_rows); }
  ATTNJIT_INLINE bool is_query() const { return is_below(tile_.sequence.q_len); }

  /// Tells whether neither this row nor a later one holds a query of the tile.
  ATTNJIT_INLINE bool is_past_queries() const {
    return place() >= min(tile_.sequence.q_rows, tile_.sequence.q_len);
  }

  /// Rows that are no query pose as the nearest that is. That keeps their reads in bounds, and
  /// spares the other rows' blocks from masking.
  ATTNJIT_INLINE int query() const { return max(min(place(), tile_.sequence.q_len - 1), 0); }
  ATTNJIT_INLINE int head() const { return min(head_, tile_.heads.end - 1); }

  /// Its number among the rows of its sequence, which has this many heads.
  ATTNJIT_INLINE int number(int heads) const { return place() * heads + head_; }

  /// The row's address in Q, O or the LSE.
  template <class Element>
  ATTNJIT_INLINE Element* address(const TensorRef& tensor) const {
    return tensor.row<Element>(tile_.sequence.q.batch, tile_.sequence.q.row + place(), head_);
  }

 private:
  ATTNJIT_INLINE int place() const { return tile_.first_query + step_; }

  /// One comparison, where three would become branches.
  ATTNJIT_INLINE bool is_below(int rows) const {
    return min(min(rows - place(), tile_.heads.end - head_), spare_steps_) > 0;
  }

  const Tile& tile_;
  int step_;
  int head_;
  int spare_steps_;  ///< Not positive in the rows that nothing is packed into.
};

template <class Traits>
ATTNJIT_INLINE int kv_head_of(const ForwardParams& params, const Tile& tile, const Row& row) {
  if constexpr (Traits::tile_kv_heads == 1) return tile.kv_head;
  return 2 * tile.kv_head + (2 * (row.head() - tile.heads.begin) >= params.group ? 1 : 0);
}

/// A layout may serve only tiles of one head, which spares its rows the arithmetic of packed GQA.
template <class Layout>
inline constexpr bool has_one_head = requires { Layout::one_head; };

/// Row r of this lane's fragment.
template <class Layout>
ATTNJIT_INLINE Row lane_row(const ForwardParams& params, const Tile& tile, int r) {
  const int row = Layout::first_row() + Layout::row(r);
  if constexpr (has_one_head<Layout>) return {tile, {1, params.packing.queries, 1 << 16}, row};
  return {tile, params.packing, row};
}

}  // namespace attnjit::device
