// The shared memory of the Hopper forward kernel: rings of tiles, Q, K and V.
#pragma once

#include "arch/sm90_tile.hpp"
#include "attention/block_walk.hpp"
#include "attention/softmax.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper {

/// The warps of the producer warpgroup. Each fills one ring, so none waits behind another.
enum class Producer : u8 { scheduler, q, k, v };

/// What each thread of a wide tile's leader passes to its twin in the follower.
template <int Keys>
struct Handover {
  static constexpr int steps = Keys / 16;
  union {
    uint4 weights[steps][warpgroup_threads];
    RowTotals<2> totals[warpgroup_threads];  ///< After the last block.
  };
  float2 factors[warpgroup_threads];
};

template <class Slot, int Count>
struct Slots {
  Slot all[Count];
};
template <class Slot>
struct Slots<Slot, 0> {};

template <class Traits>
struct Storage {
  static constexpr int stages = Traits::kv_stages;
  using QTile = SharedTile<Traits::tile_rows, Traits::head_dim>;
  using KTile = SharedTile<Traits::block_keys, Traits::head_dim>;
  using VTile = typename Choose<Traits::values_in_keys, KTile,
                                SharedTile<Traits::block_keys, Traits::v_head_dim>>::Type;
  using TileCursor = Cursor<Tile, 4>;
  using QCursor = Cursor<QTile, Traits::q_stages>;
  using KCursor = Cursor<KTile, stages>;
  using VCursor = Cursor<VTile, stages>;
  using HandoverCursor = Cursor<Handover<Traits::block_keys>, 1>;

  static constexpr int warps = Traits::threads / warp_lanes;
  static constexpr int consumer_warps = Traits::warpgroups * warpgroup_warps;
  static constexpr int scoring_warps = Traits::wide ? warpgroup_warps : consumer_warps;
  static constexpr int loader_warps = 3;
  static constexpr bool draws_tiles = (Traits::device_lengths || Traits::sparse) && !Traits::split;

  QTile q_slots[Traits::q_stages];
  KTile k_slots[stages];
  Slots<VTile, Traits::values_in_keys ? 0 : stages> v_slots;
  Slots<Handover<Traits::block_keys>, Traits::wide ? 1 : 0> handover_slots;
  Tile tile_slots[4];
  int section_units[warps];  ///< For the split schedule.
  Step k_steps[stages];      ///< Under a block mask, what each K slot holds.
  RingBarriers<4> tile_barriers;
  RingBarriers<Traits::q_stages> q_barriers;
  RingBarriers<stages> k_barriers;
  RingBarriers<stages> v_barriers;
  RingBarriers<1> handover_barriers;
  Barrier tile_wanted;

  ATTNJIT_INLINE void init() {
    tile_barriers.init(1, consumer_warps + loader_warps);
    q_barriers.init(1, scoring_warps);
    k_barriers.init(1, scoring_warps + (Traits::values_in_keys ? consumer_warps : 0));
    v_barriers.init(1, consumer_warps);
    if constexpr (Traits::wide) handover_barriers.init(warpgroup_warps, warpgroup_warps);
    tile_wanted.init(1);
    publish_barriers();
  }

  ATTNJIT_INLINE TileCursor tiles() { return {tile_slots, tile_barriers}; }
  ATTNJIT_INLINE QCursor q() { return {q_slots, q_barriers}; }
  ATTNJIT_INLINE KCursor k() { return {k_slots, k_barriers}; }
  ATTNJIT_INLINE HandoverCursor handover() { return {handover_slots.all, handover_barriers}; }

  ATTNJIT_INLINE VCursor v() {
    if constexpr (Traits::values_in_keys) {
      return k();
    } else {
      return {v_slots.all, v_barriers};
    }
  }
};

}  // namespace attnjit::device::hopper
