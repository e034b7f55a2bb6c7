// Fills the ring of the MLA loop. The output warps do that between their products.
#pragma once

#include "kernels/hopper/mla/coded_rows.hpp"
#include "kernels/hopper/mla/storage.hpp"
#include "kernels/hopper/producer.hpp"

namespace attnjit::device::hopper::mla {

/// Loads each tile's Q and then its blocks. Every warp has eight rows of a block, which it gathers,
/// or where a TMA box starts if one does.
///
/// The rows to gather are usually found a block ahead, from entries that were read a block before
/// that. So a free slot waits only for its data. Prefetching the rows themselves into the L2 cache
/// loses a tenth.
template <class Traits>
class Loader {
  using Shared = Storage<Traits>;
  using Source = KvSource<Traits>;
  using Stored = Choose<Traits::scaled_rows, u8, typename Traits::Element>;
  /// Beside a wide O, unrolled widening leaves no registers to hold a row's address for a block.
  static constexpr bool finds_rows_late =
      !is_narrow<Traits> && CodedRows<Traits>::unrolled_runs == CodedRows<Traits>::runs;

 public:
  ATTNJIT_INLINE Loader(const HopperForwardParams& params, Shared& storage, int warp)
      : maps_(params),
        params_(params.forward),
        storage_(storage),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        widened_(storage.slots, storage.slot_barriers, 1),
        first_row_(warp * loader_rows) {}

  /// Starts to fill the next slot, once it is free. After the last tile it does nothing.
  ATTNJIT_INLINE void load_next() {
    if (blocks_left_ == 0) {
      if (uniform(tiles_.wait().is_end())) return;
      load_q_of(tiles_.front());
    } else {
      if constexpr (finds_rows_late) find_rows();
      ring_.push([&](auto& slot, Barrier& ready) {
        gathers_rows<Traits>(params_) ? gather(slot.k, ready) : copy_box(slot.k, ready);
      });
      --blocks_left_;
      first_key_ -= Traits::block_keys;
    }
    sync_warp();
    if (blocks_left_ == 0) {
      tiles_.advance();
    } else if constexpr (!finds_rows_late) {
      find_rows();
    }
  }

  /// Finishes the next slot, if it has FP8 rows. Each slot but the first takes one call, after its
  /// load_next().
  ATTNJIT_INLINE void widen_next() {
    if constexpr (Traits::scaled_rows) {
      if (!is_next_coded()) return widened_.advance();
      widen_next<0>([](int) {});
    }
  }

  /// This form also calls between(i) for i up to `Calls`, spread over the end of its work.
  template <int Calls, class Between>
  ATTNJIT_INLINE void widen_next(Between between) {
    const bool is_coded = is_next_coded();
    if (is_coded) {
      storage_.landed[widened_.stage()].wait(widened_laps_ >> widened_.stage() & 1);
      widened_laps_ ^= 1U << widened_.stage();
    }
    CodedRows<Traits>(widened_.front().k, first_row_).template widen<Calls>(is_coded, between);
    if constexpr (!is_narrow<Traits>) fence_async_proxy();
    sync_warp();
    is_coded ? widened_.publish() : widened_.advance();
  }

 private:
  ATTNJIT_INLINE bool is_next_coded() const {
    return ((gathered_laps_ ^ widened_laps_) >> widened_.stage() & 1) != 0;
  }
  ATTNJIT_INLINE Source source() { return {params_, tiles_.front().sequence}; }
  ATTNJIT_INLINE int own_key() const { return first_key_ + lane_index() % loader_rows; }

  ATTNJIT_INLINE int keys_per_copy() const {
    return Traits::paged ? params_.pages.keys_per_copy : Traits::block_keys;
  }

  ATTNJIT_INLINE void load_q_of(const Tile& tile) {
    blocks_left_ = uniform(tile.blocks.count);
    first_key_ = uniform(tile.blocks.last) * Traits::block_keys + first_row_;
    if (gathers_rows<Traits>(params_)) entry_ = source().read_entry(own_key(), 1);
    if constexpr (Traits::key_indices) prefetch_lists();
    ring_.push([&](auto& slot, Barrier& ready) {
      if (!Traits::scaled_rows && gathers<Traits>(params_)) ready.arrive_after_copies();
      if (lane_index() == 0) first_row_ == 0 ? load_q(maps_, tile, slot.k, ready) : ready.arrive();
    });
  }

  /// Pulls this warp's indices of the tile's later blocks into the L2 cache.
  ATTNJIT_INLINE void prefetch_lists() {
    const int key = first_key_ - 2 * Traits::block_keys - lane_index() * Traits::block_keys;
    if (key >= 0 && source().has_entry(key)) prefetch_sector(source().entry_address(key));
  }

  ATTNJIT_INLINE void find_rows() {
    if (!gathers_rows<Traits>(params_)) {
      entry_ = source().read_entry(first_key_, keys_per_copy());
      return;
    }
    const Source keys = source();
    const Origin origin = keys.locate(own_key(), 1, entry_);
    if (blocks_left_ > 1) entry_ = keys.read_entry(own_key() - Traits::block_keys, 1);
    const auto row_in = [&](const TensorRef& pool) {
      return pool.row<Stored>(origin.batch, origin.row, tiles_.front().kv_head);
    };
    row_ = row_in(keys.k(first_key_));
    if constexpr (Traits::scaled_rows) {
      if (lane_index() >= CodedRows<Traits>::first_scale_lane)
        row_ = row_in(keys.k_scales(first_key_));
    }
    if (origin.batch == Source::nowhere) row_ = nullptr;
  }

  ATTNJIT_INLINE void gather(typename Shared::KTile& k, Barrier& ready) {
    if constexpr (Traits::scaled_rows) {
      CodedRows<Traits>(k, first_row_).gather(row_);
      storage_.landed[ring_.stage()].arrive_after_copies();
      gathered_laps_ ^= 1U << ring_.stage();
    } else {
      k.template gather<loader_rows>(row_, first_row_);
      ready.arrive_after_copies();
    }
    const u32 holes = Traits::key_indices ? ballot(row_ == nullptr) : 0;
    if (lane_index() != 0) return;
    if (Traits::key_indices) storage_.holes[ring_.stage()].of_warp[first_row_ / 8] = holes;
    if (!Traits::scaled_rows) ready.arrive();
  }

  ATTNJIT_INLINE void copy_box(typename Shared::KTile& k, Barrier& ready) {
    if (lane_index() != 0) return;
    if ((first_row_ & (keys_per_copy() - 1)) != 0) {
      ready.arrive();
      return;
    }
    k.expect_rows(keys_per_copy(), ready);
    const Origin from = source().locate(first_key_, keys_per_copy(), entry_);
    k.load(maps_.k, {from.row, tiles_.front().kv_head, from.batch}, first_row_, false, ready);
  }

  const HopperForwardParams& maps_;
  const ForwardParams& params_;
  Shared& storage_;
  typename Shared::TileCursor tiles_;
  typename Shared::SlotCursor ring_;
  typename Shared::SlotCursor widened_;
  int first_row_;
  int blocks_left_ = 0;          ///< Of the tile that is being loaded.
  int first_key_ = 0;            ///< Of this warp's rows in the next block.
  int entry_ = 0;                ///< From the page table or the key list.
  const Stored* row_ = nullptr;  ///< This lane's in the next block; null for a row of zeros.
  /// Each slot has a bit in these, which flips with each block of FP8 rows that it takes.
  u32 gathered_laps_ = 0;
  u32 widened_laps_ = 0;
};

}  // namespace attnjit::device::hopper::mla
