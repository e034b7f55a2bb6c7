// The scheduling warp of the producer warpgroup, which queues this block's tiles.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/partials.hpp"
#include "attention/schedule/fixed.hpp"
#include "attention/schedule/ragged.hpp"
#include "attention/schedule/split.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Queues what next() gives, up to and including the end.
template <class Traits, class Next>
ATTNJIT_INLINE void queue_all(Storage<Traits>& storage, Next next) {
  auto tiles = storage.tiles();
  ATTNJIT_NO_UNROLL
  while (true) {
    const Tile tile = next();
    if (lane_index() == 0) {
      tiles.push([&](Tile& slot, Barrier& ready) {
        slot = tile;
        ready.arrive();
      });
    }
    sync_warp();
    if (tile.is_end()) return;
  }
}

template <class Traits>
ATTNJIT_INLINE void queue_split(const ForwardParams& params, Storage<Traits>& storage) {
  const Partials<Traits> partials(params);
  const bool records = lane_index() == 0 && params.workspace.records != nullptr;
  if constexpr (Traits::device_lengths) wait_for_previous_kernel();
  SplitSchedule<Traits, WarpLanes> schedule(params, block_index(), block_count());
  bool first = true;
  queue_all(storage, [&] {
    const Tile tile = schedule.next();
    if (first) wait_for_previous_kernel();
    if (records && first) {
      partials.record(2 * block_index()).split = partials.record(2 * block_index() + 1).split = {};
    }
    if (records && tile.split.parts > 0) partials.record(tile.split.slot(tile.split.part)) = tile;
    first = false;
    return tile;
  });
}

/// A tile is drawn only as the one before runs out, since a tile drawn early cannot go to a worker
/// that frees up sooner.
template <class Traits>
ATTNJIT_INLINE void queue_drawn(const ForwardParams& params, Storage<Traits>& storage) {
  wait_for_previous_kernel();
  RaggedSchedule<Traits, WarpLanes> schedule(params);
  u32 queued = 0;
  queue_all(storage, [&] {
    int number = block_index();
    if (queued > 0 && lane_index() == 0) {
      storage.tile_wanted.wait((queued - 1) % 2);
      number = block_count() + static_cast<int>(atomicAdd(params.workspace.counter, 1));
    }
    ++queued;
    return schedule.tile(uniform(number));
  });
}

template <class Traits>
ATTNJIT_INLINE void queue_tiles(const ForwardParams& params, Storage<Traits>& storage) {
  if constexpr (Traits::split) {
    queue_split(params, storage);
  } else if constexpr (Storage<Traits>::draws_tiles) {
    queue_drawn(params, storage);
  } else {
    FixedSchedule<Traits> schedule(params, block_index(), block_count());
    queue_all(storage, [&] { return schedule.next(); });
  }
}

}  // namespace attnjit::device::hopper
