// The main loop for MLA, whose V is the first 512 of K's 576 or 512 columns. One warpgroup makes P,
// and two multiply it by half of V each. Their registers leave none for a producer warpgroup, so
// the first also schedules and the others also load.
//
// Prefetching into the L2 cache loses 5%, and multicasting K to two CTAs gains nothing.
#pragma once

#include "kernels/hopper/mla/output.hpp"
#include "kernels/hopper/mla/scorer.hpp"

namespace attnjit::device::hopper::mla {

template <class Traits>
ATTNJIT_INLINE void forward(const HopperForwardParams& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes &&
                (Traits::device_lengths || Traits::key_indices));
  auto& storage = shared_memory<Storage<Traits>>();
  if (thread_index() == 0) storage.init(params.forward);
  if (thread_index() == warp_lanes) {
    prefetch(params.q.whole);
    prefetch(params.k.whole);
  }
  sync_cta();

  const int warp = warp_index();
  if (warp < warpgroup_warps) {
    grow_registers<Traits::consumer_registers>();
    Scorer<Traits>(params.forward, storage, warp).run();
  } else {
    shrink_registers<Traits::follower_registers>();
    Output<Traits>(params, storage, warp - warpgroup_warps).run();
  }
}

}  // namespace attnjit::device::hopper::mla
