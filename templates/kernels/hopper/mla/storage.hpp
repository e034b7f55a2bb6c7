// The shared memory of the MLA loop, which has no kilobyte to spare.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "arch/sm90/spilled_operand.hpp"
#include "attention/tile.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper::mla {

inline constexpr int output_warps = 2 * warpgroup_warps;

template <class Traits>
struct Storage {
  static constexpr int stages = Traits::kv_stages;
  static constexpr int qk_steps = Traits::head_dim / 16;
  /// The scorer's registers hold all of Q but these steps.
  static constexpr int spilled_steps = 5;
  /// P takes the place of the rotary columns, which are no part of V.
  static constexpr int p_chunk = Traits::v_head_dim / 64;
  static_assert(Traits::tile_rows == 64 && Traits::block_keys == 64 &&
                Traits::head_dim == Traits::v_head_dim + 64);

  /// A tile's Q passes through a slot, and then each of its blocks.
  using Slot = SharedTile<typename Traits::Element, 64, Traits::head_dim>;

  /// What each row of O is multiplied by: before each P V, and once more at the end of a tile.
  struct Factors {
    float of_row[Traits::tile_rows];
  };

  using SlotCursor = Cursor<Slot, stages>;
  using FactorCursor = Cursor<Factors, 2>;
  using TileCursor = Cursor<Tile, 3>;

  Slot slots[stages];
  SpilledOperand<spilled_steps> spilled_q;
  Factors factor_slots[2];
  Tile tile_slots[3];
  RingBarriers<stages> slot_barriers;
  RingBarriers<2> factor_barriers;
  RingBarriers<3> tile_barriers;

  /// An output warp frees a block's slot with two arrivals. It gives one to a slot of Q, as it
  /// passes that, and the scorer the rest. Else Q could come and go unseen by a warp that is late,
  /// which would then wait for a phase that is over.
  ATTNJIT_INLINE void init(bool gathers) {
    slot_barriers.init(gathers ? output_warps * warp_lanes + 1 : 1, 2 * output_warps);
    factor_barriers.init(warpgroup_warps, output_warps);
    tile_barriers.init(1, warpgroup_warps + output_warps);
    publish_barriers();
  }

  ATTNJIT_INLINE SlotCursor ring() { return {slots, slot_barriers}; }
  ATTNJIT_INLINE FactorCursor factors() { return {factor_slots, factor_barriers}; }
  ATTNJIT_INLINE TileCursor tiles() { return {tile_slots, tile_barriers}; }
};

}  // namespace attnjit::device::hopper::mla
