// The shared memory of the MLA loop, which has no kilobyte to spare.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "arch/sm90/spilled_operand.hpp"
#include "attention/tile.hpp"
#include "kernels/hopper/gather.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper::mla {

inline constexpr int output_warps = 2 * warpgroup_warps;
inline constexpr int loader_rows = 8;  ///< Of a block, for each of those warps.

template <class Traits>
ATTNJIT_INLINE bool gathers_rows(const ForwardParams& params) {
  return Traits::scaled_rows || gathers<Traits>(params);
}

/// Whether a tile has fewer rows than wgmma would pad it to.
template <class Traits>
inline constexpr bool is_narrow = Traits::tile_rows < wgmma_rows;

/// Whether a block's P V waits until the next Q K^T has started, and so runs under that softmax.
/// FP8 rows leave no slot for that, since they take one to land in and one to be widened in.
template <class Traits>
inline constexpr bool defers_pv = !is_narrow<Traits> && !Traits::scaled_rows;

template <class Traits>
struct Storage {
  using Element = typename Traits::Element;
  static constexpr int stages = Traits::kv_stages;
  static constexpr int qk_steps = Traits::head_dim / 16;
  /// The scorer's registers hold all of a wide tile's Q but these steps. Descales and a second
  /// cache take some more registers, but there is no room for more than five steps.
  static constexpr int spilled_steps =
      Traits::float_descales ? 5 : min(qk_steps - (Traits::extra_key_indices ? 30 : 31), 5);
  static_assert(Traits::block_keys == 64 && Traits::head_dim <= Traits::v_head_dim + 64);

  using KTile = SharedTile<Element, 64, Traits::head_dim>;

  /// A tile's Q passes through a slot, and then each of its blocks. P takes the place of the rotary
  /// columns where they are no part of V.
  union Slot {
    KTile k;
    struct {
      SharedTile<Element, 64, Traits::v_head_dim> v;
      SharedTile<Element, 64, 64> p;
    } pv;
  };

  /// What each row of O is multiplied by: before each P V, and once more at the end of a tile.
  struct Factors {
    float of_row[Traits::tile_rows];
  };

  /// A bit for each place of a block at which the key lists name no key.
  union Holes {
    u8 of_warp[output_warps];
    u64 all;
  };

  using SlotCursor = Cursor<Slot, stages>;
  using FactorCursor = Cursor<Factors, 2>;
  using TileCursor = Cursor<Tile, 3>;

  Slot slots[stages];
  union {
    SpilledOperand<spilled_steps> spilled_q;
    float found_in_rows[warpgroup_warps][16];  ///< By each warp of a narrow tile's scorer.
  };
  Factors factor_slots[2];
  Tile tile_slots[3];
  int last_number;  ///< That of the tile that was queued last, where there is no plan.
  Holes holes[stages];
  Barrier landed[stages];  ///< A slot's FP8 rows can be widened.
  RingBarriers<stages> slot_barriers;
  RingBarriers<2> factor_barriers;
  RingBarriers<3> tile_barriers;

  /// Every output warp arrives for each slot that is filled. Where rows are gathered, each of its
  /// lanes also arrives once its copies have landed.
  ATTNJIT_INLINE void init(const ForwardParams& params) {
    constexpr int lanes = output_warps * warp_lanes;
    const bool waits_for_lanes = gathers<Traits>(params) && !Traits::scaled_rows;
    slot_barriers.init(output_warps + (waits_for_lanes ? lanes : 0), output_warps);
    if constexpr (Traits::scaled_rows) {
      for (Barrier& barrier : landed) barrier.init(lanes);
    }
    factor_barriers.init(warpgroup_warps, output_warps);
    tile_barriers.init(1, warpgroup_warps + output_warps);
    publish_barriers();
  }

  ATTNJIT_INLINE SlotCursor ring() { return {slots, slot_barriers}; }
  ATTNJIT_INLINE FactorCursor factors() { return {factor_slots, factor_barriers}; }
  ATTNJIT_INLINE TileCursor tiles() { return {tile_slots, tile_barriers}; }
};

}  // namespace attnjit::device::hopper::mla
