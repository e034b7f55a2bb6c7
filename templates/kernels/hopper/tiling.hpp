// Tiles for kernels whose consumer warpgroups skip the blocks that only later rows see.
#pragma once

#include "attention/schedule/tiling.hpp"

namespace attnjit::device::hopper {

/// How many of a tile's first blocks a warpgroup skips, once the scheduler has counted them.
ATTNJIT_INLINE u16& idle_steps(Tile& tile, int warpgroup) { return tile.spare[warpgroup]; }

template <class Traits>
class SkippingTiling : public Tiling<Traits> {
  using Base = Tiling<Traits>;
  using Base::params_;

 public:
  using Base::Base;

  /// A short first tile overlaps the second, so each tile's rows are cut off at its end.
  ATTNJIT_INLINE Tile tile(const Sequence& sequence, int pack, int m_block) const {
    const auto heads = this->heads_of(pack);
    const int end = (m_block + 1) * params_.packing.queries - shortfall(sequence.q_rows);
    Tile tile = this->tile_ending_at(end, sequence, heads);
    tile.sequence.q_rows = min(sequence.q_rows, end);
    return tile;
  }

  /// Counts the tile's first blocks in which these rows see no key. That may be all of them.
  ATTNJIT_INLINE int unseen_steps(const Tile& tile, Interval rows) const {
    if (Row(tile, params_.packing, rows.begin).is_past_queries()) return tile.blocks.count;
    const int last_query = Row(tile, params_.packing, rows.end - 1).query();
    const int end = Mask<Traits>(params_.mask, tile.sequence).visible(last_query).band.end;
    return max(tile.blocks.last + 1 - ceil_div(end, Traits::block_keys), 0);
  }

 private:
  /// The queries that a sequence's first tile lacks. Under a causal mask that tile has the fewest
  /// blocks, so it is the cheapest to leave partly empty. It lacks whole warpgroups of 64 rows,
  /// which keeps the other tiles in line with the blocks of keys.
  ATTNJIT_INLINE int shortfall(int q_rows) const {
    if constexpr (!Traits::causal) return 0;
    const int spare = this->m_blocks(q_rows) * params_.packing.queries - q_rows;
    const int group = params_.packing.queries / max(Traits::tile_rows / 64, 1);
    const auto lacks = [&](int warpgroups) { return spare >= warpgroups * group ? group : 0; };
    return lacks(1) + lacks(2) + (Traits::tile_rows > 192 ? lacks(3) : 0);
  }
};

/// The tiling of a Hopper forward kernel.
template <class Traits>
using TilingOf = Choose<Traits::skips_blocks, SkippingTiling<Traits>, Tiling<Traits>>;

}  // namespace attnjit::device::hopper
