// The shared memory of the Hopper forward kernel: four rings.
#pragma once

#include "arch/sm90_tile.hpp"
#include "attention/tile.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper {

/// The warps of the producer warpgroup. Each fills one ring, so none waits behind another.
enum class Producer : u8 { scheduler, q, k, v };

template <class Traits>
struct Storage {
  using QTile = SharedTile<Traits::tile_rows, Traits::head_dim>;
  using KTile = SharedTile<Traits::block_keys, Traits::head_dim>;
  using VTile = SharedTile<Traits::block_keys, Traits::v_head_dim>;
  using TileCursor = Cursor<Tile, 4>;
  using QCursor = Cursor<QTile, Traits::q_stages>;
  using KCursor = Cursor<KTile, Traits::kv_stages>;
  using VCursor = Cursor<VTile, Traits::kv_stages>;

  static constexpr int consumer_warps = Traits::warpgroups * warpgroup_warps;
  static constexpr int loader_warps = 3;
  static constexpr bool draws_tiles = Traits::device_lengths && !Traits::split;

  QTile q_slots[Traits::q_stages];
  KTile k_slots[Traits::kv_stages];
  VTile v_slots[Traits::kv_stages];
  Tile tile_slots[4];
  RingBarriers<4> tile_barriers;
  RingBarriers<Traits::q_stages> q_barriers;
  RingBarriers<Traits::kv_stages> k_barriers;
  RingBarriers<Traits::kv_stages> v_barriers;
  Barrier tile_wanted;

  ATTNJIT_INLINE void init() {
    tile_barriers.init(consumer_warps + loader_warps);
    q_barriers.init(consumer_warps);
    k_barriers.init(consumer_warps);
    v_barriers.init(consumer_warps);
    tile_wanted.init(1);
    publish_barriers();
  }

  ATTNJIT_INLINE TileCursor tiles() { return {tile_slots, tile_barriers}; }
  ATTNJIT_INLINE QCursor q() { return {q_slots, q_barriers}; }
  ATTNJIT_INLINE KCursor k() { return {k_slots, k_barriers}; }
  ATTNJIT_INLINE VCursor v() { return {v_slots, v_barriers}; }
};

}  // namespace attnjit::device::hopper
