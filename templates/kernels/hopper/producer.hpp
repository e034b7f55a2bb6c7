// The loading warps of the producer warpgroup: one each for Q, K and V.
#pragma once

#include "attention/kv_source.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Calls load(tile) for each queued tile.
template <class Traits, class Load>
ATTNJIT_INLINE void for_each_tile(Storage<Traits>& storage, const TensorMap& map, Load load) {
  prefetch(map);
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
  for_each_tile(storage, params.q, [&](const Tile& tile) {
    ring.push([&](typename Storage<Traits>::QTile& slot, Barrier& ready) {
      const Origin origin = tile.sequence.q;
      slot.expect_rows(packing.heads * packing.queries, ready);
      slot.load(params.q, {tile.heads.begin, origin.row + tile.first_query, origin.batch}, 0,
                cache_policy<true>(), ready);
    });
  });
}

/// Loads K or V. With pages the whole warp takes part, a lane for each piece; else one lane.
template <class Traits, class Slot>
class BlockLoader {
  using Entry = typename KvSource<Traits>::Entry;

 public:
  ATTNJIT_INLINE BlockLoader(const ForwardParams& params, const TensorMap& map,
                             Cursor<Slot, Traits::kv_stages> ring)
      : params_(params), map_(map), ring_(ring) {}

  /// Calls on_last() as the tile's last block comes up.
  template <class OnLast>
  ATTNJIT_INLINE void load(const Tile& tile, OnLast on_last) {
    const KvSource<Traits> source(params_, tile.sequence);
    const BlockList blocks = tile.blocks;
    const int kv_head = tile.kv_head;
    const int piece = Traits::paged ? params_.pages.piece : Traits::block_keys;
    const int first_row = Traits::paged ? lane_index() * piece : 0;
    const auto look_up = [&](int step, int row) -> Entry {
      if (row >= Traits::block_keys) return {};
      return source.look_up(block_at<Traits>(blocks, step) * Traits::block_keys + row, piece);
    };

    Entry entry = look_up(0, first_row);
    ATTNJIT_NO_UNROLL
    for (int step = 0; step < blocks.count; ++step) {
      if (step + 1 == blocks.count) on_last();
      ring_.push([&](Slot& slot, Barrier& ready) {
        if (first_row == 0) slot.expect_rows(Traits::block_keys, ready);
        if constexpr (Traits::paged) sync_warp();
        ATTNJIT_NO_UNROLL
        for (int row = first_row; row < Traits::block_keys; row += warp_lanes * piece) {
          const Origin place = source.check(row == first_row ? entry : look_up(step, row));
          slot.load(map_, {place.row, kv_head, place.batch}, row, cache_policy<Traits::split>(),
                    ready);
        }
      });
      // The table is read while the next slot drains.
      if (step + 1 < blocks.count) entry = look_up(step + 1, first_row);
      if constexpr (Traits::paged) sync_warp();
    }
  }

 private:
  const ForwardParams& params_;
  const TensorMap& map_;
  Cursor<Slot, Traits::kv_stages> ring_;
};

template <class Traits>
ATTNJIT_INLINE void load_keys(const HopperForwardParams& params, Storage<Traits>& storage) {
  BlockLoader<Traits, typename Storage<Traits>::KTile> loader(params.forward, params.k,
                                                              storage.k());
  for_each_tile(storage, params.k, [&](const Tile& tile) {
    loader.load(tile, [&] {
      if (Storage<Traits>::draws_tiles && lane_index() == 0) storage.tile_wanted.arrive();
    });
  });
}

template <class Traits>
ATTNJIT_INLINE void load_values(const HopperForwardParams& params, Storage<Traits>& storage) {
  BlockLoader<Traits, typename Storage<Traits>::VTile> loader(params.forward, params.v,
                                                              storage.v());
  for_each_tile(storage, params.v, [&](const Tile& tile) { loader.load(tile, [] {}); });
  // No sooner: a waiting kernel would sit on the multiprocessors that sm_margin keeps free.
  let_next_kernel_start();
}

}  // namespace attnjit::device::hopper
