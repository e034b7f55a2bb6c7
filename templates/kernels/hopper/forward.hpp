// Forward attention on Hopper. One persistent block runs on each multiprocessor: consumer
// warpgroups of 64 queries each, then a producer warpgroup that hands them its registers.
#pragma once

#include "kernels/hopper/consumer.hpp"
#include "kernels/hopper/producer.hpp"

namespace attnjit::device::hopper {

using Params = HopperForwardParams;

template <class Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::tile_rows == Traits::warpgroups * wgmma_rows);
  static_assert(Traits::threads == (Traits::warpgroups + 1) * warpgroup_threads);

  auto& storage = shared_memory<Storage<Traits>>();
  if (thread_index() == 0) storage.init();
  sync_block();

  const int warp = warp_index();
  if (warp >= storage.consumer_warps) {
    shrink_registers<Traits::producer_registers>();
    produce(static_cast<Producer>(warp - storage.consumer_warps), params, storage);
  } else {
    grow_registers<Traits::consumer_registers>();
    Consumer<Traits>(params.forward, storage, warp).run();
  }
}

}  // namespace attnjit::device::hopper
