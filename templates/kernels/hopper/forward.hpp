// Forward attention on Hopper. One persistent block runs on each multiprocessor: consumer
// warpgroups of 64 queries each, then a producer warpgroup that hands them its registers.
#pragma once

#include "kernels/hopper/consumer.hpp"
#include "kernels/hopper/producer.hpp"
#include "kernels/hopper/queue.hpp"

namespace attnjit::device::hopper {

using Params = HopperForwardParams;

template <class Traits>
ATTNJIT_INLINE void produce(Producer role, const Params& params, Storage<Traits>& storage) {
  const bool loads_blocks = Traits::paged || lane_index() == 0;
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
ATTNJIT_INLINE void forward(const Params& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::tile_rows == Traits::warpgroups * wgmma_rows);
  static_assert(Traits::threads == (Traits::warpgroups + 1) * warpgroup_threads);

  auto& storage = shared_memory<Storage<Traits>>();
  if (thread_index() == 0) storage.init();
  // Rows that no query is packed into are never loaded. Garbage there would slow their softmax.
  const int packed_rows = params.forward.packing.heads * params.forward.packing.queries;
  if (packed_rows < Traits::tile_rows) {
    for (auto& q : storage.q_slots) q.clear_rows(packed_rows, thread_index(), Traits::threads);
  }
  sync_block();

  const int warp = warp_index();
  if (warp >= storage.consumer_warps) {
    if constexpr (Traits::warpgroups > 1) shrink_registers<Traits::producer_registers>();
    produce(static_cast<Producer>(warp - storage.consumer_warps), params, storage);
  } else {
    if constexpr (Traits::warpgroups > 1) grow_registers<Traits::consumer_registers>();
    Consumer<Traits>(params.forward, storage, warp).run();
  }
}

}  // namespace attnjit::device::hopper
