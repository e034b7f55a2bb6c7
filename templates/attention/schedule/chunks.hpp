// The order of a batch-invariant call's sums. A row's keys go in chunks at fixed positions, and
// each chunk has a fresh row max, row sum and O. The results are merged in a fixed tree, from the
// last keys to the first: four chunks at a time, then four of those, four of those again, and then
// all that remain.
//
// Merging with a chunk that a row does not see changes no bit. So a row gets the same bits in any
// tile, whether one CTA goes through the whole tree or several take a subtree each.
#pragma once

#include "attention/schedule/cut.hpp"

namespace attnjit::device {

inline constexpr int merge_radix_bits = 2;
inline constexpr int merge_radix = 1 << merge_radix_bits;
inline constexpr int merge_levels = 4;

/// Hands out a piece chunk by chunk, each as a Tile of its own.
struct ChunkCursor {
  BlockList rest;
  int open;  ///< A bit for each level of the tree at which a subtotal waits.

  ATTNJIT_INLINE bool is_done() const { return rest.count == 0; }

  template <class Traits>
  ATTNJIT_INLINE void take(Tile& tile, PowerOfTwo chunk_blocks) {
    const int chunk = block_at<Traits>(rest, 0) / chunk_blocks;
    const int steps = steps_after(rest, (chunk << chunk_blocks.exponent) - 1);
    tile.blocks = rest.slice(0, steps);
    rest = rest.slice(steps, rest.count - steps);

    // The result waits at the lowest level whose subtree has the next chunk too.
    const int apart = chunk ^ block_at<Traits>(rest, 0) / chunk_blocks;
    int level = 0;
    ATTNJIT_UNROLL
    for (int above = 1; above < merge_levels; ++above)
      level += apart >> above * merge_radix_bits != 0 ? 1 : 0;
    if (is_done()) level = merge_levels;
    const int closed = open & ((2 << level) - 1);
    tile.split.subtotals = {static_cast<u8>(closed), static_cast<u8>(level)};
    open = (open ^ closed) | (is_done() ? 0 : 1 << level);
  }
};

}  // namespace attnjit::device
