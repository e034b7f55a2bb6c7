// The shared memory of the Hopper forward kernel: rings of tiles, Q, K and V. A K or V that the
// tensor cores cannot take as it is stored lands in a raw ring first.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "attention/block_iterator.hpp"
#include "attention/softmax.hpp"
#include "kernels/hopper/long_fp8/storage.hpp"
#include "kernels/hopper/pipeline.hpp"
#include "kernels/hopper/scale_tile.hpp"

namespace attnjit::device::hopper {

/// The warps of the producer warpgroup. Each fills one ring, so none waits behind another.
enum class Producer : u8 { scheduler, q, k, v };

/// What each thread of a wide head's leader passes to the follower's thread of the same rank.
template <int Keys>
struct Handover {
  static constexpr int steps = Keys / 16;
  union {
    uint4 p[steps][warpgroup_threads];
    RowTotals<2> totals[warpgroup_threads];  ///< These follow the last block.
  };
  float2 factors[warpgroup_threads];  ///< They rescale O.
};

/// What the warps of a sliced-K tile pass to each other.
template <int Warps, int Rows, int Columns>
struct alignas(16) SliceExchange {
  float o[Warps][Rows][round_up(Columns, 16) + 8];  ///< The padding spreads rows over the banks.
  RowTotals<1> totals[Warps][Rows];
  float q_units[Rows];
};

/// Under a block mask, what a K slot holds, and what the slot after it will. After a tile's last
/// block, that meets no cell.
struct alignas(16) Announcement {
  Step step;
  Step next;
};

/// An array that may have no elements.
template <class Slot, int Count>
struct Slots {
  Slot all[Count];
};
template <class Slot>
struct Slots<Slot, 0> {};

template <class Traits>
struct Storage {
  static constexpr int stages = Traits::kv_stages;
  static constexpr int raw_stages = max(Traits::raw_stages, 1);
  static constexpr int loaded_stages = Traits::sliced_k ? stages : raw_stages;
  static constexpr int scale_stages = Traits::scaled_rows ? loaded_stages : 0;
  static constexpr int keys = Traits::block_keys;
  using PvOperand = typename Traits::PvOperand;
  using QTile = SharedTile<typename Traits::Element, Traits::tile_rows, Traits::head_dim>;
  template <class Stored>
  using Loaded = Choose<Traits::widened_first, typename Traits::Element, Stored>;
  using RawKTile = SharedTile<Loaded<typename Traits::Key>, keys,
                              Traits::tile_kv_heads * row_format<Traits>().bytes(Traits::head_dim),
                              Traits::kv_swizzle>;
  using RawVTile =
      SharedTile<Loaded<typename Traits::Value>, keys,
                 Traits::tile_kv_heads * row_format<Traits>().bytes(Traits::v_head_dim),
                 Traits::kv_swizzle>;
  using ConvertedVTile =
      Choose<is_quantised<PvOperand>,
             SharedTile<typename Traits::Value, ceil_div(Traits::v_head_dim, 64) * 64, keys>,
             SharedTile<PvOperand, keys, Traits::v_head_dim>>;
  using KTile = Choose<Traits::converts_keys,
                       SharedTile<typename Traits::QkOperand, keys, Traits::head_dim>, RawKTile>;
  using LoadedVTile = Choose<Traits::transposed_first, TransposedV<Traits>, RawVTile>;
  using VTile = Choose<Traits::values_in_keys, KTile,
                       Choose<Traits::converts_values, ConvertedVTile, LoadedVTile>>;
  using Folded = FoldedOutput<Traits::v_head_dim, Traits::warpgroups * warpgroup_threads>;
  static constexpr int bias_columns = sizeof(typename Traits::Bias) / 2 * keys;
  using BiasTile = SharedTile<u16, Traits::tile_rows, round_up(bias_columns, 64)>;
  using OutTile = SharedTile<u16, Traits::tile_rows, 64>;
  using TileCursor = Cursor<Tile, 4>;
  using QCursor = Cursor<QTile, Traits::q_stages>;
  using KCursor = Cursor<KTile, stages>;
  using VCursor = Cursor<VTile, stages>;
  using LoadedKCursor = Choose<Traits::converts_keys, Cursor<RawKTile, raw_stages>, KCursor>;
  using LoadedVCursor = Choose<Traits::converts_values, Cursor<RawVTile, raw_stages>, VCursor>;
  using HandoverCursor = Cursor<Handover<Traits::block_keys>, 1>;
  using Slices =
      SliceExchange<Traits::warpgroups * warpgroup_warps, Traits::tile_rows, Traits::v_head_dim>;

  static constexpr int warps = Traits::threads / warp_lanes;
  static constexpr int consumer_warps = Traits::warpgroups * warpgroup_warps;
  static constexpr int scoring_warps = Traits::wide_head ? warpgroup_warps : consumer_warps;
  /// Under a block mask, each warpgroup of the usual loop takes only the blocks that it sees.
  static constexpr bool skips_hidden =
      Traits::sparse && !Traits::wide_head && !Traits::sliced_k && !is_quantised<PvOperand>;
  static constexpr int row_groups = skips_hidden ? Traits::warpgroups : 1;
  /// With no warpgroup of their own, the converters take the places of two of the loaders.
  static constexpr bool one_loader = Traits::raw_stages > 0 && !Traits::converter_warpgroup;
  static constexpr int loader_warps = one_loader ? 1 : 3;
  static constexpr int converter_warps = warps - consumer_warps - 1 - loader_warps;
  /// The converter warps that share the work on one tensor.
  static constexpr int sharing_warps =
      converter_warps / (Traits::converts_keys && Traits::converts_values ? 2 : 1);

  QTile q_slots[Traits::q_stages];
  KTile k_slots[stages];
  /// They share the barriers of K's slots.
  [[no_unique_address]] Slots<BiasTile, Traits::stages_bias ? stages : 0> bias_slots;
  [[no_unique_address]] Slots<RawKTile, Traits::converts_keys ? raw_stages : 0> raw_k_slots;
  [[no_unique_address]] Slots<RawVTile, Traits::converts_values ? raw_stages : 0> raw_v_slots;
  Slots<VTile, Traits::values_in_keys ? 0 : stages> v_slots;
  /// The loop for one block passes each slice of O through this.
  [[no_unique_address]] Slots<OutTile, Traits::one_block ? 1 : 0> out_slots;
  Slots<Handover<Traits::block_keys>, Traits::wide_head ? 1 : 0> handover_slots;
  [[no_unique_address]] Slots<Slices, Traits::sliced_k ? 1 : 0> slices;
  [[no_unique_address]] Slots<Folded, Traits::transposed_first ? 1 : 0> folded;
  /// These share the barriers of the rings that K and V are loaded into.
  [[no_unique_address]] Slots<ScaleTile<Traits, Traits::head_dim>, scale_stages> k_scales;
  [[no_unique_address]] Slots<ScaleTile<Traits, Traits::v_head_dim>,
                              Traits::values_in_keys ? 0 : scale_stages> v_scales;
  Tile tile_slots[4];
  Announcement k_steps[stages];
  RingBarriers<4> tile_barriers;
  RingBarriers<Traits::q_stages> q_barriers;
  RingBarriers<stages> k_barriers;
  RingBarriers<stages> v_barriers;
  RingBarriers<1> handover_barriers;
  Barrier tile_wanted;
  Announcement raw_k_steps[raw_stages];
  RingBarriers<raw_stages> raw_k_barriers;
  RingBarriers<raw_stages> raw_v_barriers;

  ATTNJIT_INLINE void init(bool gathers) {
    // A warp that gathers arrives once for each lane's copies, and once more as it does for TMA.
    // Each lane that copies scales arrives too.
    const int loads = (gathers ? warp_lanes + 1 : 1) + (Traits::scaled_rows ? warp_lanes : 0);
    tile_barriers.init(1, consumer_warps + loader_warps + converter_warps);
    q_barriers.init(1, scoring_warps);
    k_barriers.init(Traits::converts_keys ? sharing_warps : loads + (Traits::stages_bias ? 1 : 0),
                    scoring_warps + (Traits::values_in_keys ? consumer_warps : 0));
    v_barriers.init(Traits::converts_values ? sharing_warps : loads, consumer_warps);
    if constexpr (Traits::converts_keys) raw_k_barriers.init(loads, sharing_warps);
    if constexpr (Traits::converts_values) raw_v_barriers.init(loads, sharing_warps);
    if constexpr (Traits::wide_head) handover_barriers.init(warpgroup_warps, warpgroup_warps);
    tile_wanted.init(1);
    publish_barriers();
  }

  /// All threads call this. A product sums over 32 bytes of K at a time, so it needs no more zeros.
  /// Stale padding in V reaches only columns of O that are never written.
  ATTNJIT_INLINE void clear_padding() {
    const auto clear = [](auto& slots) {
      for (auto& slot : slots) slot.template clear_padding<32>(thread_index(), Traits::threads);
    };
    clear(q_slots);
    if constexpr (Traits::converts_keys) {
      clear(raw_k_slots.all);
    } else {
      clear(k_slots);
    }
    if constexpr (Traits::converts_values) {
      clear(raw_v_slots.all);
    } else if constexpr (!Traits::values_in_keys && !Traits::transposed_first) {
      clear(v_slots.all);
    }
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

  /// These two give the rings that TMA fills.
  ATTNJIT_INLINE LoadedKCursor loaded_k() {
    if constexpr (Traits::converts_keys) {
      return {raw_k_slots.all, raw_k_barriers};
    } else {
      return k();
    }
  }

  ATTNJIT_INLINE LoadedVCursor loaded_v() {
    if constexpr (Traits::converts_values) {
      return {raw_v_slots.all, raw_v_barriers};
    } else {
      return v();
    }
  }

  ATTNJIT_INLINE Announcement* loaded_steps() {
    return Traits::converts_keys ? raw_k_steps : k_steps;
  }
};

}  // namespace attnjit::device::hopper
