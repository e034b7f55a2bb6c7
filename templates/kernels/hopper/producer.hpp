// The warps of the producer warpgroup that load: one each for Q, K and V, or one for all.
// Multicasting K and V to two CTAs, or prefetching the next tile into L2, is no faster.
#pragma once

#include "arch/warp_lanes.hpp"
#include "kernels/hopper/gather.hpp"
#include "kernels/hopper/scale_loader.hpp"
#include "kernels/hopper/staged_bias.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// One lane calls this.
template <class Slot>
ATTNJIT_INLINE void load_q(const HopperForwardParams& params, const Tile& tile, Slot& slot,
                           Barrier& ready) {
  const GqaPacking& packing = params.forward.packing;
  const Origin origin = tile.sequence.q;
  slot.expect_rows(packing.heads * packing.queries, ready);
  slot.load_joined(params.q, params.q_chunks, params.q_rope,
                   {tile.heads.begin, origin.row + tile.first_query, origin.batch}, ready);
}

/// Pulls the descales into the L1 cache, since decode is short enough to feel a miss.
template <class Traits>
ATTNJIT_INLINE void warm_descales(const DescaleParams& descales, const Tile& tile) {
  const auto warm = [&](const Descale& descale) {
    if (descale.data != nullptr)
      touch(descale.row<int>(tile.sequence.index, 0, descale.heads.quotient(tile.kv_head)));
  };
  if constexpr (is_quantised<typename Traits::Key>) warm(descales.k);
  if constexpr (is_quantised<typename Traits::Value>) warm(descales.v);
}

/// Pulls a tile's key indices into the L1 cache, in the order in which they are needed. While K and
/// V stream at full speed, a read that misses takes longer than a block does.
template <class Traits>
ATTNJIT_INLINE void warm_key_lists(const ForwardParams& params, const Tile& tile) {
  constexpr int sector_entries = 8;
  constexpr int max_keys = 2048;
  const KeyLists<Traits> lists(params, tile.sequence);
  const int end = (tile.blocks.last + 1) * Traits::block_keys;
  const int first = end - min(tile.blocks.count * Traits::block_keys, max_keys);
  ATTNJIT_NO_UNROLL
  for (int key = end - (lane_index() + 1) * sector_entries; key >= first;
       key -= warp_lanes * sector_entries) {
    if (lists.has_entry(key)) touch(lists.entry_address(key));
  }
}

/// One lane can load K or V alone, unless there are keys to look up, a block mask to scan, or rows
/// that may have to be gathered.
template <class Traits>
inline constexpr bool loads_by_warp =
    looks_up_keys<Traits> || Traits::sparse || Traits::scaled_rows;

/// Loads K, V or both.
template <class Traits, bool Keys, bool Values>
class BlockLoader {
  using Blocks = BlockIterator<Traits, WarpLanes, Storage<Traits>::row_groups>;

 public:
  ATTNJIT_INLINE BlockLoader(const HopperForwardParams& params, Storage<Traits>& storage)
      : maps_(params),
        params_(params.forward),
        storage_(storage),
        k_(storage.loaded_k()),
        v_(storage.loaded_v()) {}

  ATTNJIT_INLINE void load(const Tile& tile) {
    if constexpr (Traits::scaled_rows) {
      if (gathers_words<Traits>(params_)) return gather<4>(tile);
    }
    if constexpr (looks_up_keys<Traits>) {
      if (gathers<Traits>(params_)) return gather<16>(tile);
    }
    if constexpr (Traits::sparse) {
      copy_shown_blocks(tile);
    } else {
      copy_boxes(tile);
    }
  }

 private:
  /// With pages, a block comes in boxes that straddle no page, and each lane looks one box up. So
  /// the warp reads the page table for a batch of blocks at once, a power of two of them. The lanes
  /// of each block then start their copies when its slot is free.
  ATTNJIT_INLINE void copy_boxes(const Tile& tile) {
    const KvSource<Traits> source(params_, tile.sequence);
    Blocks blocks(params_, tile);
    const int steps = step_count<Traits>(tile);
    const int kv_head = tile.kv_head;
    Origin place{};
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      const Step step = blocks.next();
      const int batch_index = index & (batch_size_ - 1);
      if (batch_index == 0 && own_index_ < min(batch_size_, steps - index)) {
        const int block = blocks.listed(index + own_index_);
        place = source.locate(block * Traits::block_keys + own_row_, piece_);
      }
      copy_block(tile, step.block, batch_index == own_index_, {place.row, kv_head, place.batch},
                 [&] { announce(tile, {}, index, steps); });
    }
  }

  /// Under a block mask, the warp finds each block while the one before it waits for its slot. The
  /// scan takes most of its registers, so all else is read from the tile again for each block.
  ATTNJIT_INLINE void copy_shown_blocks(const Tile& tile) {
    Blocks blocks(params_, tile);
    Step next{};
    ATTNJIT_NO_UNROLL
    for (int index = -1; index < tile.sparse_steps; ++index) {
      const Step step = next;
      next = index + 1 < tile.sparse_steps ? blocks.next() : Step{};
      if (index < 0) continue;
      Origin place{};
      if (own_index_ == 0) {
        place = KvSource<Traits>(params_, tile.sequence)
                    .locate(step.block * Traits::block_keys + own_row_, piece_);
      }
      copy_block(tile, step.block, own_index_ == 0, {place.row, tile.kv_head, place.batch},
                 [&] { announce(tile, {step, next}, index, tile.sparse_steps); });
    }
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  /// Each lane that `has_box` copies the one at its `corner`.
  template <class Announce>
  ATTNJIT_INLINE void copy_block(const Tile& tile, int block, bool has_box, const int (&corner)[3],
                                 Announce announce_block) {
    const auto fill = [&](auto& ring, const RowMaps& maps, bool announces) {
      ring.push([&](auto& slot, Barrier& ready) {
        if (!loads_by_warp<Traits> || lane_index() == 0) {
          if (announces) announce_block();
          slot.expect_rows(Traits::block_keys, ready);
        }
        if constexpr (loads_by_warp<Traits>) sync_warp();
        const bool read_once = Traits::split_kv && !Traits::wide_head && params_.reads_kv_once;
        if (has_box) slot.load(maps, corner, own_row_, read_once, ready);
        if constexpr (Traits::stages_bias) {
          if (announces && has_box)
            load_bias<Traits>(maps_, tile, block, storage_.bias_slots.all[k_.stage()], ready);
        }
      });
      if constexpr (loads_by_warp<Traits>) sync_warp();
    };
    if constexpr (Keys) fill(k_, maps_.k, true);
    if constexpr (Values && Traits::transposed_first) {
      copy_transposed_v(tile, block);
    } else if constexpr (Values) {
      fill(v_, maps_.v, false);
    }
  }

  ATTNJIT_INLINE void copy_transposed_v(const Tile& tile, int block) {
    const char* image =
        transposed_v_block<Traits>(params_, maps_.transposed_v, tile.sequence, tile.kv_head, block);
    v_.push([&](auto& slot, Barrier& ready) { tma_load_bytes(&slot, image, sizeof slot, ready); });
  }

  /// Each block is looked up while the one before it is copied. A warp that loads all three tensors
  /// lacks the registers for that, and goes through a block in stretches, as does one with
  /// nothing to look up. A block that a key list names whole comes by TMA.
  template <int Bytes>
  ATTNJIT_INLINE void gather(const Tile& tile) {
    constexpr bool looks_ahead = looks_up_keys<Traits> && !Storage<Traits>::one_loader;
    constexpr int stretch = looks_ahead ? Traits::block_keys : warp_lanes;
    const KvSource<Traits> source(params_, tile.sequence);
    Blocks blocks(params_, tile);
    const int steps = step_count<Traits>(tile);
    const int kv_head = tile.kv_head * Traits::tile_kv_heads;
    Step next{};
    RowGather<stretch> next_rows;
    ATTNJIT_NO_UNROLL
    for (int index = -1; index < steps; ++index) {
      const Step step = next;
      RowGather<stretch> rows = next_rows;
      if (index + 1 < steps) {
        next = blocks.next();
        if (looks_ahead) next_rows.look_up(source, next.block * Traits::block_keys);
      }
      if (index < 0) continue;
      Origin run{source.nowhere, 0};
      if constexpr (Traits::key_blocks && looks_ahead && Bytes == 16)
        run = source.locate_run(step.block * Traits::block_keys, rows.entries[0]);
      const bool is_run = run.batch != source.nowhere;
      const auto fill = [&](auto& ring, const TensorRef& pool, const RowMaps& maps,
                            bool announces) {
        ring.push([&](auto& slot, Barrier& ready) {
          if (lane_index() == 0) {
            if (announces) announce(tile, {step, index + 1 < steps ? next : Step{}}, index, steps);
            if (is_run) {
              slot.load_whole(maps, {run.row, kv_head, run.batch}, ready);
            } else {
              ready.arrive();
            }
          }
          ATTNJIT_NO_UNROLL
          for (int top = 0; top < Traits::block_keys && !is_run; top += stretch) {
            const int first_key = step.block * Traits::block_keys + top;
            if (!looks_ahead) rows.look_up(source, first_key);
            rows.template start<Bytes>(source, first_key, pool, kv_head, slot, top);
          }
          ready.arrive_after_copies();
        });
      };
      if constexpr (Keys) fill(k_, source.k(step.block * Traits::block_keys), maps_.k, true);
      if constexpr (Values) fill(v_, source.v(step.block * Traits::block_keys), maps_.v, false);
    }
  }

  /// Tells the consumers which block a slot holds, and the scheduler when to take the next tile.
  ATTNJIT_INLINE void announce(const Tile& tile, Announcement blocks, int index, int steps) {
    // The next tile is asked for early enough that its Q is loaded when this one ends. Under a
    // block mask its cells must be scanned before that, which takes about a step for 32 blocks.
    int steps_ahead = Traits::split_kv ? 4 : 2;
    if constexpr (Traits::sparse) steps_ahead += 1 + tile.sequence.kv_len / 32 / Traits::block_keys;
    const bool wants_tile = index == max(steps - 1 - steps_ahead, 0);
    if constexpr (Traits::sparse) storage_.loaded_steps()[k_.stage()] = blocks;
    if (Traits::dynamic_schedule && wants_tile) storage_.tile_wanted.arrive();
  }

  const HopperForwardParams& maps_;
  const ForwardParams& params_;
  Storage<Traits>& storage_;
  typename Storage<Traits>::LoadedKCursor k_;
  typename Storage<Traits>::LoadedVCursor v_;
  int piece_ = Traits::paged ? params_.pages.keys_per_copy : Traits::block_keys;
  int batch_size_ = Traits::paged ? max(warp_lanes * piece_ / Traits::block_keys, 1) : 1;
  int own_index_ = loads_by_warp<Traits> ? lane_index() * piece_ / Traits::block_keys : 0;
  int own_row_ = Traits::paged ? lane_index() * piece_ % Traits::block_keys : 0;
};

/// Keeps the memory busy while the kernels before this one end.
template <class Traits, bool Keys, bool Values>
ATTNJIT_INLINE void prefetch_first_blocks(const HopperForwardParams& params, const Tile& tile) {
  ATTNJIT_NO_UNROLL
  for (int step = 0; step < min(Traits::kv_stages + 1, tile.blocks.count); ++step) {
    const int corner[3] = {block_at<Traits>(tile.blocks, step) * Traits::block_keys, tile.kv_head,
                           tile.sequence.kv.batch};
    if constexpr (Keys) Storage<Traits>::RawKTile::prefetch(params.k, corner);
    if constexpr (Values) Storage<Traits>::RawVTile::prefetch(params.v, corner);
  }
}

template <class Traits, bool Queries, bool Keys, bool Values>
ATTNJIT_INLINE void load(const HopperForwardParams& params, Storage<Traits>& storage) {
  constexpr bool own_values = Values && !Traits::values_in_keys;
  constexpr bool with_scales = Queries && Traits::scaled_rows;
  constexpr bool warms_lists = Queries && Traits::key_indices;
  constexpr bool by_warp =
      loads_by_warp<Traits> && (Keys || own_values || with_scales || warms_lists);
  if (!by_warp && lane_index() != 0) return;
  auto queries = storage.q();
  BlockLoader<Traits, Keys, own_values> blocks(params, storage);
  [[maybe_unused]] ScaleLoader<Traits> scales(params.forward, storage);
  if constexpr (Traits::split_kv && !Traits::device_lengths && !loads_by_warp<Traits>)
    prefetch_first_blocks<Traits, Keys, own_values>(params, storage.tiles().wait());
  // Consumers touch global memory only after these loads, so this wait covers them too.
  wait_for_previous_kernel();
  // A kernel that starts early and waits would sit on the SMs that `sm_margin` keeps free.
  if (Values && Traits::split_kv && !params.forward.has_sm_margin) let_next_kernel_start();
  ATTNJIT_NO_UNROLL
  for (auto tiles = storage.tiles(); !tiles.wait().is_end(); tiles.pop()) {
    if constexpr (warms_lists) warm_key_lists<Traits>(params.forward, tiles.front());
    if (Queries && (!by_warp || lane_index() == 0))
      queries.push([&](auto& slot, Barrier& ready) { load_q(params, tiles.front(), slot, ready); });
    if constexpr (Queries && Traits::split_kv)
      warm_descales<Traits>(params.forward.descales, tiles.front());
    if constexpr (Queries && by_warp) sync_warp();
    if constexpr (Keys || own_values) blocks.load(tiles.front());
    if constexpr (with_scales) scales.load(tiles.front());
  }
  if constexpr (Values) let_next_kernel_start();
  if constexpr (looks_up_keys<Traits> || Traits::scaled_rows) wait_for_copies();
}

}  // namespace attnjit::device::hopper
