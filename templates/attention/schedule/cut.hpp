// Split-KV: cuts the keys of a sequence into parts. A piece is one part of one tile.
#pragma once

#include "attention/tile.hpp"

namespace attnjit::device {

/// Counts the steps of a list whose blocks come after `block`.
ATTNJIT_INLINE int steps_after(const BlockList& list, int block) {
  const int band = clamp(list.gap_step, 0, list.count);
  return clamp(list.last - block, 0, band) +
         clamp(list.last - band - list.gap - block, 0, list.count - band);
}

/// The list of the runs of `size` blocks that a whole list meets.
ATTNJIT_INLINE BlockList coarsened(const BlockList& list, PowerOfTwo size) {
  const int band_end = list.last + 1;
  return list_blocks(list.count - list.gap_step, {band_end - list.gap_step, band_end}, size);
}

/// Cuts a list into parts of nearly equal length. It must have a block for each.
ATTNJIT_INLINE Cut cut_into(int parts, const BlockList& blocks) {
  return {blocks, {0}, parts, blocks.count / parts, blocks.count % parts, 0};
}

/// Narrows a tile to one part of its sequence's keys.
template <class Traits>
ATTNJIT_INLINE void keep_part(Tile& tile, const Cut& cut, int part) {
  if (cut.parts == 1) return;
  const auto first_step = [&](int of_part) { return of_part * cut.each + min(of_part, cut.extra); };
  const auto block_before = [&](int of_part) {
    return block_at<Traits>(cut.units, first_step(of_part) - 1) * cut.unit_blocks.value();
  };
  const int first_block = block_before(part + 1);
  const int end_block =
      (block_at<Traits>(cut.units, first_step(part)) + 1) * cut.unit_blocks.value();
  // The cut may have been made without the ranges, so the parts also take all that lies around
  // them.
  constexpr bool has_ranges = Traits::bidirectional_ranges;
  const int begin =
      has_ranges && part == 0
          ? 0
          : steps_after(tile.blocks, (has_ranges ? block_before(part) : end_block) - 1);
  const int end = has_ranges && part == cut.parts - 1 ? tile.blocks.count
                                                      : steps_after(tile.blocks, first_block - 1);
  // A tile that sees none of the part visits one hidden block, so that its partial result exists.
  tile.blocks =
      begin < end ? tile.blocks.slice(begin, end - begin) : BlockList{first_block, 1, 1, 0};
  tile.split = {cut.parts, cut.first_row + part, {}};
}

}  // namespace attnjit::device
