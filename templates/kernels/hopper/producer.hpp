// The producer warpgroup: one warp queues tiles, and three load Q, K and V for them.
#pragma once

#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
ATTNJIT_INLINE void queue_tiles(const ForwardParams& params, Storage<Traits>& storage) {
  auto tiles = storage.tiles();
  const Scheduler<Traits> scheduler(params, block_index(), block_count());
  ATTNJIT_NO_UNROLL
  for (int round = 0;; ++round) {
    const Tile tile = scheduler.tile(round);
    tiles.push([&](Tile& slot, Barrier& ready) {
      slot = tile;
      ready.arrive();
    });
    if (tile.is_end()) return;
  }
}

/// Calls load(tile) for each queued tile.
template <class Traits, class Load>
ATTNJIT_INLINE void for_each_tile(Storage<Traits>& storage, const TensorMap& map, Load load) {
  prefetch(map);
  // Consumers write only after these loads, so this wait covers them too.
  wait_for_previous_kernel();
  ATTNJIT_NO_UNROLL
  for (auto tiles = storage.tiles(); !tiles.wait().is_end(); tiles.pop()) load(tiles.front());
}

template <class Traits>
ATTNJIT_INLINE void load_queries(const TensorMap& map, Storage<Traits>& storage) {
  auto ring = storage.q();
  for_each_tile(storage, map, [&](const Tile& tile) {
    ring.push([&](typename Storage<Traits>::QTile& slot, Barrier& ready) {
      slot.load(map, tile.sequence.batch, tile.first_query, tile.head, ready);
    });
  });
}

/// Loads K or V.
template <class Traits, class Slot>
ATTNJIT_INLINE void load_blocks(const TensorMap& map, Storage<Traits>& storage,
                                Cursor<Slot, Traits::kv_stages> ring) {
  for_each_tile(storage, map, [&](const Tile tile) {
    ATTNJIT_NO_UNROLL
    for (int step = 0; step < tile.blocks.count; ++step) {
      ring.push([&](Slot& slot, Barrier& ready) {
        const int first_key = tile.blocks[step] * Traits::block_keys;
        slot.load(map, tile.sequence.batch, first_key, tile.kv_head, ready);
      });
    }
  });
}

template <class Traits>
ATTNJIT_INLINE void produce(Producer role, const HopperForwardParams& params,
                            Storage<Traits>& storage) {
  if (lane_index() != 0) return;
  if (role == Producer::scheduler) {
    queue_tiles(params.forward, storage);
  } else if (role == Producer::q) {
    load_queries(params.q, storage);
  } else if (role == Producer::k) {
    load_blocks(params.k, storage, storage.k());
  } else {
    load_blocks(params.v, storage, storage.v());
    // No sooner: a waiting kernel would sit on the multiprocessors that sm_margin keeps free.
    let_next_kernel_start();
  }
}

}  // namespace attnjit::device::hopper
