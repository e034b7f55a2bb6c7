// For a mask of the keys alone, such as padding. The scheduling warp reads it for each tile, so
// that the call needs no block mask, and no kernel before this one to make it.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/element_mask.hpp"
#include "kernels/hopper/tiling.hpp"

namespace attnjit::device::hopper {

/// Each has a bit for each block of a sequence, which must have at most 32.
struct ScannedBlocks {
  u32 shown;   ///< Those in which the mask shows a key.
  u32 masked;  ///< Those in which it hides one.
};

/// Each lane takes a stretch of the keys, so that their first loads bring most into the cache.
template <class Traits>
ATTNJIT_INLINE ScannedBlocks scan_blocks(const ForwardParams& params, const Tile& tile) {
  static_assert(Traits::block_keys % warp_lanes == 0 && Traits::block_keys >= 64 &&
                !Traits::leading_keys);
  const ElementMask<Traits> mask(params, tile.sequence, 0, 0);
  const int stretch = tile.blocks.count * (Traits::block_keys / warp_lanes);
  const int end = (tile.blocks.last + 1) * Traits::block_keys - lane_index() * stretch;
  ScannedBlocks found{};
  ATTNJIT_NO_UNROLL
  for (int key = end - stretch; key < end; ++key) {
    const u32 bit = 1U << key / Traits::block_keys;
    const bool kept = mask.keeps(key);
    found.shown |= kept ? bit : 0;
    found.masked |= kept ? 0 : bit;
  }
  ATTNJIT_UNROLL
  for (int distance = 1; distance < warp_lanes; distance *= 2) {
    found.shown |= exchange(found.shown, distance);
    found.masked |= exchange(found.masked, distance);
  }
  return found;
}

/// Drops the hidden blocks from the list of a tile that the lanes share, and notes which of the
/// others need the mask. Lane i stands for block i.
template <class Traits>
ATTNJIT_INLINE void scan_keys(const ForwardParams& params, Tile& tile) {
  auto [shown, masked] = scan_blocks<Traits>(params, tile);
  const int top = tile.blocks.last;
  // Where all keys are hidden one block stays, so that the main loop has no empty case.
  if (shown == 0) shown = 1U << top;
  const bool is_shown = (shown >> lane_index() & 1) != 0;
  if constexpr (Traits::skips_blocks) {
    ATTNJIT_UNROLL
    for (int group = 0; group < Traits::warpgroups; ++group) {
      const int idle = count_lanes(is_shown && lane_index() > top - idle_steps(tile, group));
      if (lane_index() == 0) idle_steps(tile, group) = idle;
    }
  }
  const int last = count_lanes(shown >> lane_index() != 0) - 1;
  const int count = count_bits(shown);
  const bool has_holes = count != last + 1 - first_lane(is_shown);
  if (lane_index() != 0) return;
  tile.blocks.last = last;
  tile.blocks.count = count;
  tile.blocks.gap = has_holes ? static_cast<int>(shown) : 0;
  tile.masked_blocks = static_cast<int>(masked);
}

}  // namespace attnjit::device::hopper
