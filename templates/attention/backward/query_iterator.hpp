// The tiles of queries that a block of keys visits.
#pragma once

#include "attention/backward/key_schedule.hpp"
#include "attention/backward/records.hpp"
#include "attention/backward/visiting_blocks.hpp"
#include "attention/block_iterator.hpp"

namespace attnjit::device {

/// One step of the backward pass: a tile of one head's queries, and the block of keys that it
/// meets.
struct Visit {
  Tile tile;
  Step step;
};

template <class Traits>
ATTNJIT_INLINE Tile query_tile(const Sequence& sequence, int m_block, int head, int kv_head) {
  return {sequence, m_block * Traits::tile_rows, {head, head + 1}, kv_head, {}, {}, {}, {}};
}

/// Tells whether the interval masks or the tree hide any of the tile's scores in the block.
template <class Traits>
ATTNJIT_INLINE bool is_at_edge(const ForwardParams& params, const Tile& tile, int block) {
  const int last = min(tile.first_query + Traits::tile_rows, tile.sequence.q_len) - 1;
  return !Mask<Traits>(params.mask, tile.sequence)
              .unmasked_blocks(tile.first_query, last)
              .contains(block);
}

/// Goes from the last M block to the first, and at each through the heads of the GQA group. So all
/// blocks of keys of a head keep the same pace. Starting them at different queries is no faster.
/// The parts of a split block take these tiles in turn.
template <class Traits, LaneGroup Lanes>
class QueryIterator {
  using Visiting = VisitingBlocks<Traits>;

 public:
  /// Tiles that the block mask hides are left out only if `skips` is set.
  ATTNJIT_INLINE QueryIterator(const BackwardParams& params, const KeyTile& keys, int part,
                               bool skips)
      : params_(params.forward),
        parts_(params.split.parts),
        round_(params.round),
        keys_(keys),
        part_(part),
        skips_(Traits::sparse && skips) {
    const int all = ceil_div(keys.sequence.q_len, Traits::tile_rows);
    m_blocks_ = {0, all};
    // A kernel for one block may write dQ as it goes, and so visits the hidden tiles too.
    if ((Traits::causal || Traits::local) && !Traits::one_block &&
        keys.block >= Visiting::count_leading(params_, keys.sequence)) {
      m_blocks_ = {first_where(all, [&](int at) { return band(at).end > keys.block; }),
                   first_where(all, [&](int at) { return band(at).begin > keys.block; })};
    }
    if constexpr (Traits::stores_ds)
      m_blocks_ = {tiles_in_turn(round_, m_blocks_.begin), tiles_in_turn(round_, m_blocks_.end)};
  }

  ATTNJIT_INLINE int count() const {
    return skips_ ? SparseIterator<Lanes>::count(listed(), cells_of()) : listed();
  }

  ATTNJIT_INLINE Visit next() {
    if (skips_) {
      const auto found = sparse_.next(listed(), cells_of());
      return {tile(found.index), {keys_.block, found.cells}};
    }
    const int index = sparse_.next_index();
    return {tile(index), {keys_.block, Traits::sparse ? cells_of()(index) : Step::full}};
  }

  /// Counts the earlier blocks of keys that visit the tile, provided that none skips it.
  ATTNJIT_INLINE int rank(const Tile& tile) const {
    return Visiting(params_, keys_.sequence, tile.first_query).rank(keys_.block);
  }

 private:
  ATTNJIT_INLINE Interval band(int m_block) const {
    return Visiting(params_, keys_.sequence, m_block * Traits::tile_rows).band();
  }

  /// A binary search for the first index below `end` at which holds(index).
  template <class Holds>
  ATTNJIT_INLINE static int first_where(int end, Holds holds) {
    int begin = 0;
    ATTNJIT_NO_UNROLL
    while (begin < end) {
      const int middle = (begin + end) / 2;
      if (holds(middle)) {
        end = middle;
      } else {
        begin = middle + 1;
      }
    }
    return begin;
  }

  ATTNJIT_INLINE int listed() const {
    const int all = max(m_blocks_.end - m_blocks_.begin, 0) * params_.group;
    return Traits::splits_sums ? parts_.ceil_quotient(all - part_) : all;
  }

  ATTNJIT_INLINE Tile tile(int index) const {
    if constexpr (Traits::splits_sums) index = index * parts_.value + part_;
    const int place = m_blocks_.end - 1 - params_.packs_per_kv_head.quotient(index);
    const int m_block = Traits::stores_ds ? m_block_of(round_, place) : place;
    const int head = keys_.kv_head * params_.group + params_.packs_per_kv_head.remainder(index);
    return query_tile<Traits>(keys_.sequence, m_block, head, keys_.kv_head);
  }

  ATTNJIT_INLINE auto cells_of() const {
    return [this](int index) { return cells_met<Traits>(params_, tile(index), keys_.block); };
  }

  const ForwardParams& params_;
  const Divisor& parts_;
  const Round& round_;
  const KeyTile& keys_;
  int part_;
  bool skips_;
  Interval m_blocks_{};  ///< They are counted among those of the round.
  SparseIterator<Lanes> sparse_;
};

}  // namespace attnjit::device
