// The two warpgroups of the MLA loop that each hold half of O's columns. They are idle half of the
// time, so they also refill each slot that they free.
#pragma once

#include "attention/epilogue.hpp"
#include "kernels/hopper/mla/storage.hpp"
#include "kernels/hopper/producer.hpp"

namespace attnjit::device::hopper::mla {

/// Loads each tile's Q and then its blocks. Every warp has eight rows of a block, which it gathers,
/// or where a TMA box starts if one does.
template <class Traits>
class Loader {
  using Shared = Storage<Traits>;
  static constexpr int own_rows = Traits::block_keys / output_warps;

 public:
  ATTNJIT_INLINE Loader(const HopperForwardParams& params, Shared& storage, int warp)
      : maps_(params),
        params_(params.forward),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        first_row_(warp * own_rows) {}

  /// Fills the next slot, once it is free. After the last tile it does nothing.
  ATTNJIT_INLINE void load_next() {
    const Tile& tile = tiles_.wait();
    const int steps = uniform(tile.blocks.count);
    if (steps == 0) return;
    const KvSource<Traits> source(params_, tile.sequence);
    const int first_key = (tile.blocks.last - step_) * Traits::block_keys + first_row_;
    ring_.push([&](auto& slot, Barrier& ready) {
      if (step_ >= 0) {
        load_block(source, first_key, slot, ready);
      } else {
        if (first_row_ == 0 && lane_index() == 0) load_q(maps_, tile, slot, ready);
        sync_warp();
        ring_.release();
      }
      if (gathers<Traits>(params_)) ready.arrive_after_copies();
    });
    sync_warp();
    if (++step_ < steps) return look_up(source, first_key - Traits::block_keys);
    step_ = -1;
    tiles_.advance();
  }

 private:
  ATTNJIT_INLINE int keys_per_copy() const {
    return Traits::paged ? params_.pages.keys_per_copy : Traits::block_keys;
  }

  ATTNJIT_INLINE void look_up(const KvSource<Traits>& source, int first_key) {
    if (gathers<Traits>(params_)) return rows_.look_up(source, first_key);
    rows_.entries[0] = source.read_entry(first_key, keys_per_copy());  // This spares a register.
  }

  ATTNJIT_INLINE void load_block(const KvSource<Traits>& source, int first_key,
                                 typename Shared::Slot& slot, Barrier& ready) {
    const int head = tiles_.front().kv_head;
    const bool leads = first_row_ == 0 && lane_index() == 0;
    if (gathers<Traits>(params_)) {
      rows_.start(source, first_key, params_.k, head, slot, first_row_);
      if (leads) ready.arrive();
    } else if (lane_index() == 0 && (first_row_ & (keys_per_copy() - 1)) == 0) {
      if (leads) slot.expect_rows(Traits::block_keys, ready);
      const Origin from = source.locate(first_key, keys_per_copy(), rows_.entries[0]);
      slot.load(maps_.k, {from.row, head, from.batch}, first_row_, false, ready);
    }
  }

  const HopperForwardParams& maps_;
  const ForwardParams& params_;
  typename Shared::TileCursor tiles_;
  typename Shared::SlotCursor ring_;
  int first_row_;
  int step_ = -1;  ///< Of the tile that is being loaded; -1 for its Q.
  RowGather<own_rows> rows_;
};

/// The two halves of O lie side by side, after the scorer's threads.
template <int Columns>
struct OutputLayout : WgmmaLayout<Columns> {
  ATTNJIT_INLINE static int half() { return thread_index() / (2 * warpgroup_threads); }
  ATTNJIT_INLINE static int first_row() { return WgmmaLayout<Columns>::first_row() % wgmma_rows; }
  ATTNJIT_INLINE static int first_column() {
    return half() * Columns + WgmmaLayout<Columns>::first_column();
  }
};

template <class Traits>
class Output {
  using Shared = Storage<Traits>;
  using Layout = OutputLayout<Traits::tile_columns>;

 public:
  ATTNJIT_INLINE Output(const HopperForwardParams& params, Shared& storage, int warp)
      : params_(params.forward),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        factors_(storage.factors()),
        loader_(params, storage, warp),
        first_column_(warp / warpgroup_warps * Traits::tile_columns) {}

  ATTNJIT_INLINE void run() {
    wait_for_previous_kernel();
    if (!params_.has_sm_margin) let_next_kernel_start();
    ATTNJIT_NO_UNROLL
    for (int i = 0; i < Shared::stages + 1; ++i) loader_.load_next();
    ATTNJIT_NO_UNROLL
    for (; !uniform(tiles_.wait().is_end()); tiles_.pop()) attend(tiles_.front());
    wait_for_copies();
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    Fragment<Layout> o;
    float factors[Layout::rows];
    o.clear();
    ring_.advance();  // The scorer frees the slot of Q.
    ATTNJIT_NO_UNROLL
    for (int steps = uniform(tile.blocks.count); steps > 0; --steps) {
      take(factors);
      if (any_lane(factors[0] != 1 || factors[1] != 1)) o.scale_rows(factors);
      add_pv(o);  // O += P V
      loader_.load_next();
    }
    take(factors);
    loader_.load_next();  // The next tile's Q has left its slot by now, or soon will.
    OutputWriter<Traits, Layout>(params_, tile)
        .write(o, factors, [&](int r, typename Traits::Out* row, bool exists) {
          sync_warp();  // Or the assembler would round both rows at once, and spill.
          Layout::store_row(o.values, r, row + first_column_, exists);
        });
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  ATTNJIT_INLINE void take(float (&factors)[Layout::rows]) {
    const auto& given = factors_.wait();
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r)
      factors[r] = given.of_row[Layout::first_row() + Layout::row(r)];
    sync_warp();
    factors_.pop();
  }

  ATTNJIT_INLINE void add_pv(Fragment<Layout>& o) {
    const auto& slot = ring_.wait();
    pin(o.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::block_keys / 16; ++i) {
      Traits::PvWgmma::add(o.values, slot.column_operand(4 * Shared::p_chunk + i),
                           [&](int /*column*/) { return slot.row_operand(i, first_column_); });
    }
    wgmma_commit();
    wgmma_wait<0>(o.values);
    ring_.pop(2);
  }

  const ForwardParams& params_;
  typename Shared::TileCursor tiles_;
  typename Shared::SlotCursor ring_;
  typename Shared::FactorCursor factors_;
  Loader<Traits> loader_;
  int first_column_;
};

}  // namespace attnjit::device::hopper::mla
