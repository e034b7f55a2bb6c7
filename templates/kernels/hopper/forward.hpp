// Forward attention on Hopper. One persistent block runs on each multiprocessor: consumer
// warpgroups, then a producer warpgroup that hands them its registers.
#pragma once

#include "kernels/hopper/consumer.hpp"
#include "kernels/hopper/producer.hpp"
#include "kernels/hopper/queue.hpp"
#include "kernels/hopper/wide.hpp"

namespace attnjit::device::hopper {

using Params = HopperForwardParams;

template <class Traits>
ATTNJIT_INLINE void produce(Producer role, const Params& params, Storage<Traits>& storage) {
  const bool loads_blocks = loads_by_warp<Traits> || lane_index() == 0;
  if (role == Producer::scheduler) {
    queue_tiles(params.forward, storage);
  } else if (role == Producer::q) {
    if (lane_index() == 0) load_queries(params, storage);
  } else if (role == Producer::k) {
    if (loads_blocks) load_keys(params, storage);
  } else if (loads_blocks) {
    load_values(params, storage);
  }
}

template <class Traits>
ATTNJIT_INLINE void consume(int warp, const ForwardParams& params, Storage<Traits>& storage) {
  constexpr int all_registers = 3 * 168;  // What a block of three warpgroups starts with.
  if constexpr (!Traits::wide) {
    if constexpr (Traits::warpgroups > 1) grow_registers<Traits::consumer_registers>();
    Consumer<Traits>(params, storage, warp).run();
  } else if (warp < warpgroup_warps) {
    grow_registers<Traits::consumer_registers>();
    Leader<Traits>(params, storage, warp).run();
  } else {
    grow_registers<all_registers - Traits::producer_registers - Traits::consumer_registers>();
    Follower<Traits>(params, storage).run();
  }
}

template <class Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::tile_rows == Storage<Traits>::scoring_warps / warpgroup_warps * wgmma_rows);
  static_assert(Traits::threads == (Traits::warpgroups + 1) * warpgroup_threads);

  auto& storage = shared_memory<Storage<Traits>>();
  if (thread_index() == 0) storage.init();
  if (thread_index() == warp_lanes) {
    prefetch(params.q);
    prefetch(params.k);
    prefetch(params.v);
  }
  // Rows that no query is packed into are never loaded. Garbage there would slow their softmax.
  const int packed_rows = params.forward.packing.heads * params.forward.packing.queries;
  if (packed_rows < Traits::tile_rows) {
    for (auto& q : storage.q_slots) q.clear_rows(packed_rows, thread_index(), Traits::threads);
  }
  if constexpr (Traits::split && Traits::device_lengths) weigh_batch(params.forward, storage);
  sync_block();

  const int warp = warp_index();
  if (warp >= storage.consumer_warps) {
    if constexpr (Traits::warpgroups > 1) shrink_registers<Traits::producer_registers>();
    produce(static_cast<Producer>(warp - storage.consumer_warps), params, storage);
  } else {
    consume(warp, params.forward, storage);
  }
}

}  // namespace attnjit::device::hopper
