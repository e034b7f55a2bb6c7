// The loading warps of the producer warpgroup: one each for Q, K and V.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/kv_source.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Calls load(tile) for each queued tile.
template <class Traits, class Load>
ATTNJIT_INLINE void for_each_tile(Storage<Traits>& storage, Load load) {
  // Consumers touch global memory only after these loads, so this wait covers them too.
  wait_for_previous_kernel();
  ATTNJIT_NO_UNROLL
  for (auto tiles = storage.tiles(); !tiles.wait().is_end(); tiles.pop()) load(tiles.front());
}

/// For one lane.
template <class Traits>
ATTNJIT_INLINE void load_queries(const HopperForwardParams& params, Storage<Traits>& storage) {
  auto ring = storage.q();
  const Packing& packing = params.forward.packing;
  for_each_tile(storage, [&](const Tile& tile) {
    ring.push([&](typename Storage<Traits>::QTile& slot, Barrier& ready) {
      const Origin origin = tile.sequence.q;
      slot.expect_rows(packing.heads * packing.queries, ready);
      slot.load(params.q, {tile.heads.begin, origin.row + tile.first_query, origin.batch}, 0, false,
                ready);
    });
  });
}

/// Whether all lanes of a warp load K or V, for a piece of a page each or to scan a block mask.
template <class Traits>
inline constexpr bool loads_by_warp = Traits::paged || Traits::sparse;

/// Loads K or V. Each lane locates one piece, so the warp reads the page table for a power of two
/// of blocks at once. Those blocks' lanes then copy in turn.
template <class Traits, class Slot>
class BlockLoader {
 public:
  ATTNJIT_INLINE BlockLoader(const ForwardParams& params, const TensorMap& map,
                             Cursor<Slot, Traits::kv_stages> ring)
      : params_(params), map_(map), ring_(ring) {}

  /// One lane calls announce(step, stage, how many steps follow) before each slot is filled.
  template <class Announce>
  ATTNJIT_INLINE void load(const Tile& tile, Announce announce) {
    const KvSource<Traits> source(params_, tile.sequence);
    BlockWalk<Traits, WarpLanes> walk(params_, tile);
    const int steps = step_count<Traits>(tile);
    const int kv_head = tile.kv_head;
    Origin place{};
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      const Step step = walk.next();
      const int turn = index & (turns_ - 1);
      if (turn == 0 && own_turn_ < min(turns_, steps - index)) {
        const int block = Traits::sparse ? step.block : walk.listed(index + own_turn_);
        place = source.locate(block * Traits::block_keys + own_row_, piece_);
      }
      ring_.push([&](Slot& slot, Barrier& ready) {
        if (!loads_by_warp<Traits> || lane_index() == 0) {
          announce(step, ring_.stage(), steps - 1 - index);
          slot.expect_rows(Traits::block_keys, ready);
        }
        if constexpr (loads_by_warp<Traits>) sync_warp();
        if (turn == own_turn_) copy(place, kv_head, slot, own_row_, ready);
        // The smallest pieces are more than the lanes.
        ATTNJIT_NO_UNROLL
        for (int row = own_row_ + warp_lanes * piece_; Traits::paged && row < Traits::block_keys;
             row += warp_lanes * piece_)
          copy(source.locate(step.block * Traits::block_keys + row, piece_), kv_head, slot, row,
               ready);
      });
      if constexpr (loads_by_warp<Traits>) sync_warp();
    }
  }

 private:
  ATTNJIT_INLINE void copy(Origin place, int kv_head, Slot& slot, int row, Barrier& ready) const {
    const bool read_once = Traits::split && !Traits::wide && params_.reads_once;
    slot.load(map_, {place.row, kv_head, place.batch}, row, read_once, ready);
  }

  const ForwardParams& params_;
  const TensorMap& map_;
  Cursor<Slot, Traits::kv_stages> ring_;
  int piece_ = Traits::paged ? params_.pages.piece : Traits::block_keys;
  int turns_ =
      Traits::paged && !Traits::sparse ? max(warp_lanes * piece_ / Traits::block_keys, 1) : 1;
  int own_turn_ = loads_by_warp<Traits> ? lane_index() * piece_ / Traits::block_keys : 0;
  int own_row_ = Traits::paged ? lane_index() * piece_ % Traits::block_keys : 0;
};

template <class Traits>
ATTNJIT_INLINE void load_keys(const HopperForwardParams& params, Storage<Traits>& storage) {
  BlockLoader<Traits, typename Storage<Traits>::KTile> loader(params.forward, params.k,
                                                              storage.k());
  for_each_tile(storage, [&](const Tile& tile) {
    // Early enough that the next tile is drawn and its Q loaded when this one ends.
    constexpr int steps_ahead = 2;
    const int draw_at = min(step_count<Traits>(tile) - 1, steps_ahead);
    loader.load(tile, [&](Step step, int stage, int later) {
      if constexpr (Traits::sparse) storage.k_steps[stage] = step;
      if (Storage<Traits>::draws_tiles && later == draw_at) storage.tile_wanted.arrive();
    });
  });
}

template <class Traits>
ATTNJIT_INLINE void load_values(const HopperForwardParams& params, Storage<Traits>& storage) {
  BlockLoader<Traits, typename Storage<Traits>::VTile> loader(params.forward, params.v,
                                                              storage.v());
  for_each_tile(storage, [&](const Tile& tile) {
    if constexpr (!Traits::values_in_keys) loader.load(tile, [](Step, int, int) {});
    if constexpr (Traits::values_in_keys && loads_by_warp<Traits>) sync_warp();
  });
  // No sooner: a waiting kernel would sit on the multiprocessors that sm_margin keeps free.
  let_next_kernel_start();
}

}  // namespace attnjit::device::hopper
