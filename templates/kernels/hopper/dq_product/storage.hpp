// The shared memory of the product for dQ.
#pragma once

#include "attention/tile.hpp"
#include "kernels/hopper/backward/stored_tile.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper {

/// Two tiles of one GQA group. The second may lie past the sequence's rows.
struct TilePair {
  Tile tiles[2];
  int steps;  ///< The blocks of keys that visit either. -1 marks the end of the work.
};

struct BlockNote {
  int visited;  ///< A bit for each tile that the block visits. The others have no dS.
  int keys;     ///< Those that the sequence has from the block's first on.
};

template <class Traits>
struct DqProductStorage {
  static constexpr int stages = 4;
  static constexpr int arrivals = 3;  ///< For K, and for each dS.
  using DsTile = StoredTile<typename Traits::Element>;

  struct Block {
    /// No product reads its padding.
    SharedTile<typename Traits::Element, Traits::block_keys, Traits::tile_columns, 128,
               Traits::head_dim>
        k;
    DsTile d_s[2];
  };

  Block blocks[stages];
  DsTile zeros;  ///< It stands in for a dS, so that no branch comes between the products.
  BlockNote notes[stages];
  TilePair pairs[2];
  RingBarriers<stages> block_barriers;
  RingBarriers<2> pair_barriers;

  ATTNJIT_INLINE Cursor<Block, stages> block_ring(u32 step = 0) {
    return {blocks, block_barriers, step};
  }
  ATTNJIT_INLINE Cursor<TilePair, 2> pair_ring() { return {pairs, pair_barriers}; }
};

}  // namespace attnjit::device::hopper
