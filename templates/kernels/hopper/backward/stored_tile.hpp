// A step's dS on its way through the workspace, as the image of a SharedTile whose rows are keys.
// Its columns are the queries in another order, in which a lane's own lie side by side.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "kernels/hopper/backward/layout.hpp"

namespace attnjit::device::hopper {

template <class Element>
using StoredTile = SharedTile<Element, wgmma_rows, wgmma_rows>;

/// The kernel that stores dS and the one that reads it each set the other's tile counter to 0.
ATTNJIT_INLINE u32& dq_tile_counter(const BackwardParams& params) {
  return params.forward.schedule.counter[1];
}

/// A warpgroup writes dS^T from the registers of an operand.
ATTNJIT_INLINE void write_stored_tile(char* tile, const u32 (&words)[4][4]) {
  const int key = Halves<wgmma_rows, wgmma_rows, false>::first_row();
  ATTNJIT_UNROLL
  for (int step = 0; step < 4; step += 2) {
    const int piece = (2 * step + lane_index() % 4) ^ key % 8;
    const auto& first = words[step];
    const auto& second = words[step + 1];
    ATTNJIT_UNROLL
    for (int r = 0; r < 2; ++r) {
      const int offset = (key + 8 * r) * 128 + piece * 16;
      stream_piece(tile + offset, {first[r], first[2 + r], second[r], second[2 + r]});
    }
  }
}

/// The query that a column stands for. The lane of a quad and the pair in a piece trade places.
ATTNJIT_INLINE int query_at(int column) {
  return (column & 0b100001) | (column & 0b11000) >> 2 | (column & 0b110) << 2;
}

}  // namespace attnjit::device::hopper
