// dQ = dS K, from the dS that the backward kernel has just stored for a round. One persistent CTA
// runs on each SM. Two warpgroups each hold a tile of dQ, and share the blocks of K that one more
// warp loads. No sum is shared among CTAs, so the result is deterministic.
#pragma once

#include "kernels/hopper/dq_product/loader.hpp"

namespace attnjit::device::hopper {

using Params = DqProductParams;

template <class Traits>
ATTNJIT_INLINE void multiply_stored_d_s(const BackwardParams& params,
                                        DqProductStorage<Traits>& storage, int warpgroup) {
  using Layout = Halves<Traits::tile_rows, Traits::head_dim, false>;
  auto pairs = storage.pair_ring();
  auto blocks = storage.block_ring();
  ATTNJIT_NO_UNROLL
  for (int steps = 0; (steps = uniform(pairs.wait().steps)) >= 0; pairs.pop()) {
    Fragment<Layout> d_q;
    d_q.clear();
    ATTNJIT_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      auto& block = blocks.wait();
      const BlockNote note = storage.notes[blocks.stage()];
      // Rows past a sequence's end may hold NaN, which a dS of 0 would not cancel.
      if (Traits::device_lengths && note.keys < Traits::block_keys) {
        block.k.clear_rows(note.keys, thread_index(), consumer_threads);
        sync_consumers();
      }
      const auto& d_s =
          uniform((note.visited >> warpgroup) % 2 != 0) ? block.d_s[warpgroup] : storage.zeros;
      pin(d_q.values);
      wgmma_begin();
      ATTNJIT_UNROLL
      for (int i = 0; i < Traits::block_keys / 16; ++i) {
        Traits::DqWgmma::add(d_q.values, d_s.row_operand(i, 0),
                             [&](int) { return block.k.row_operand(i, 0); });
      }
      wgmma_commit();
      wgmma_wait<1>(d_q.values);
      if (step > 0) storage.block_ring(blocks.position() - 1).release();
      blocks.advance();
    }
    wgmma_wait<0>(d_q.values);
    if (steps > 0) storage.block_ring(blocks.position() - 1).release();
    d_q.scale(params.scale);
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const Row row(pairs.front().tiles[warpgroup], params.forward.packing,
                    query_at(Layout::first_row() + Layout::row(r)));
      Layout::store_row(d_q.values, r, row.address<typename Traits::Element>(params.d_q),
                        row.exists());
    }
    sync_warp();
  }
}

template <class Traits>
ATTNJIT_INLINE void dq_product(const Params& params) {
  using Storage = DqProductStorage<Traits>;
  static_assert(sizeof(Storage) <= Traits::shared_bytes);
  static_assert(sizeof(typename Storage::DsTile) == stored_d_s_bytes);
  auto& storage = shared_memory<Storage>();
  storage.zeros.clear_rows(0, thread_index(), Traits::threads);
  if (thread_index() == 0) {
    storage.block_barriers.init(Storage::arrivals, consumer_warps);
    storage.pair_barriers.init(1, consumer_warps);
    publish_barriers();
    if (cta_index() == 0) *params.backward.forward.schedule.counter = 0;
  }
  sync_cta();

  const int warp = warp_index();
  if (warp < consumer_warps) {
    multiply_stored_d_s(params.backward, storage, warp / warpgroup_warps);
  } else {
    DsLoader<Traits>(params, storage).run();
  }
}

}  // namespace attnjit::device::hopper
