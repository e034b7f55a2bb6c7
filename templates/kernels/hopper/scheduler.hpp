// The scheduling warp of the producer warpgroup, which queues this CTA's tiles for all other warps.
// Their numbers come from a counter, or follow from the CTA's index.
#pragma once

#include "arch/sm90/wgmma.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/schedule/chunks.hpp"
#include "attention/schedule/even.hpp"
#include "attention/schedule/planned.hpp"
#include "attention/schedule/ragged.hpp"
#include "kernels/hopper/key_scan.hpp"
#include "kernels/hopper/static_schedule.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Pulls a tile's part of the page table into the L1 cache. While K and V stream at full speed, a
/// read that misses takes longer than a block does.
template <class Traits>
ATTNJIT_INLINE void warm_page_table(const ForwardParams& params, const Tile& tile) {
  constexpr int sector_entries = 8;
  constexpr int max_entries = 2048;
  const PageParams& pages = params.pages;
  const int end_key = min((tile.blocks.last + 1) * Traits::block_keys, tile.sequence.kv_len);
  if (end_key == 0) return;
  const int last = pages.size.quotient(end_key - 1);
  const int first_key = block_at<Traits>(tile.blocks, tile.blocks.count - 1) * Traits::block_keys;
  const int first = max(pages.size.quotient(first_key), last - max_entries);
  ATTNJIT_NO_UNROLL
  for (int entry = last - lane_index() * sector_entries; entry > first - sector_entries;
       entry -= warp_lanes * sector_entries)
    touch(pages.table + tile.sequence.kv.row + max(entry, first));
}

/// Counts the blocks that each warpgroup skips. Lane i does so for warpgroup i.
template <class Traits>
ATTNJIT_INLINE void count_idle_steps(const ForwardParams& params, Tile& tile) {
  const int top = lane_index() % 4 * wgmma_rows;
  const int idle = SkippingTiling<Traits>(params).unseen_steps(tile, {top, top + wgmma_rows});
  ATTNJIT_UNROLL
  for (int group = 0; group < Traits::warpgroups; ++group)
    idle_steps(tile, group) = min(shuffle(idle, group), 0xffff);
}

/// A block mask or a mask of the keys is read once the tile is in its slot, which spares registers.
/// A batch-invariant kernel holds the tile in any case, for its next chunk, and counts on that.
template <class Traits, class Ring>
ATTNJIT_INLINE void push_tile(const ForwardParams& params, Ring& tiles, const Tile& tile) {
  if constexpr ((Traits::sparse && !Traits::batch_invariant) || Traits::scans_keys) {
    Tile& slot = tiles.wait_for_room();
    if (lane_index() == 0) slot = tile;
    sync_warp();
    if constexpr (Traits::scans_keys) {
      if (!tile.is_end()) scan_keys<Traits>(params, slot);
    } else {
      count_sparse_steps<Traits, WarpLanes>(params, slot);
    }
    tiles.publish();
  } else if (lane_index() == 0) {
    tiles.push([&](Tile& slot, Barrier& ready) {
      slot = tile;
      ready.arrive();
    });
  }
  sync_warp();
}

/// Queues what next(round) gives, up to and including the end.
template <class Traits, class Next>
ATTNJIT_INLINE void queue_all(const ForwardParams& params, Storage<Traits>& storage, Next next) {
  auto tiles = storage.tiles();
  ATTNJIT_NO_UNROLL
  for (int round = 0;; ++round) {
    Tile tile = next(round);
    if constexpr (Traits::sparse && Traits::batch_invariant)
      tile.sparse_steps = BlockIterator<Traits, WarpLanes>(params, tile).count();
    if constexpr (Traits::skips_blocks) count_idle_steps<Traits>(params, tile);
    push_tile<Traits>(params, tiles, tile);
    if (tile.is_end()) return;
    if constexpr (Traits::paged) warm_page_table<Traits>(params, tile);
  }
}

template <class Traits>
ATTNJIT_INLINE Tile find_piece(const ForwardParams& params, int number) {
  if constexpr (Traits::device_lengths)
    return planned_piece<Traits, WarpLanes, TilingOf<Traits>>(params, number);
  return RaggedSchedule<Traits, WarpLanes, TilingOf<Traits>>(params).tile(number);
}

/// Takes numbers from the counter, each only as the tile before runs out, since a tile taken early
/// cannot go to a CTA that frees up sooner. Taking it early after a short tile would gain 5% on
/// batches of short sequences, but lose 1.5% on long ones.
template <class Traits>
ATTNJIT_INLINE void queue_dynamic(const ForwardParams& params, Storage<Traits>& storage) {
  Tile tile{};
  ChunkCursor chunks{};
  queue_all(params, storage, [&](int round) {
    if (round > 0 && lane_index() == 0) storage.tile_wanted.wait((round - 1) % 2);
    sync_warp();
    if (!Traits::batch_invariant || chunks.is_done()) {
      tile = find_piece<Traits>(params,
                                round == 0 ? cta_index() : draw_number(params.schedule.counter));
      chunks = {tile.blocks, 0};
    }
    if (Traits::batch_invariant && !chunks.is_done())
      chunks.take<Traits>(tile, params.schedule.chunk_blocks);
    return tile;
  });
}

/// Tiles of a block or two cost about the same, so CTAs take them in turn, and well ahead.
template <class Traits>
ATTNJIT_INLINE void queue_in_turn(const ForwardParams& params, Storage<Traits>& storage) {
  RaggedSchedule<Traits, WarpLanes, TilingOf<Traits>> schedule(params);
  queue_all(params, storage,
            [&](int round) { return schedule.tile(round * cta_count() + cta_index()); });
}

template <class Traits>
ATTNJIT_INLINE void queue_tiles(const ForwardParams& params, Storage<Traits>& storage) {
  if constexpr (Traits::dynamic_schedule || Traits::sparse || Traits::scans_keys ||
                Traits::bidirectional_ranges || Traits::key_indices)
    wait_for_previous_kernel();
  if constexpr (Traits::dynamic_schedule) {
    if constexpr (Traits::plan_is_optional) {
      if (params.schedule.plan.entries == nullptr) return queue_in_turn(params, storage);
    }
    queue_dynamic(params, storage);
  } else if constexpr (Traits::split_kv) {
    queue_all(params, storage, [&](int round) {
      return even_piece<Traits>(params, cta_index() + round * cta_count());
    });
  } else {
    StaticSchedule<Traits> schedule(params, cta_index(), cta_count());
    queue_all(params, storage, [&](int) { return schedule.next(); });
  }
}

}  // namespace attnjit::device::hopper
