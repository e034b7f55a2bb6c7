// Backward attention on Hopper, in one pass of five products. One persistent CTA runs on each SM.
// It holds a block of keys with their dK and dV, streams the queries of the whole GQA group past
// them, and adds each tile's partial dQ to an fp32 accumulator in the workspace. Where sums
// are split, it takes only a part of those queries.
//
// Two warpgroups do the maths. In the third, one warp loads and two reduce dQ.
#pragma once

#include "kernels/hopper/backward/consumer.hpp"
#include "kernels/hopper/backward/loader.hpp"
#include "kernels/traits.hpp"

namespace attnjit::device::hopper {

using Params = HopperBackwardParams;

template <HopperBackwardTraits Traits>
ATTNJIT_INLINE void backward(const Params& params) {
  static_assert(sizeof(BackwardStorage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::threads == consumer_threads + warpgroup_threads);
  auto& storage = shared_memory<BackwardStorage<Traits>>();
  if (thread_index() == 0) storage.init();
  sync_cta();

  const int warp = warp_index();
  if (warp >= consumer_warps) {
    shrink_registers<Traits::producer_registers>();
    constexpr int reducer_warps = BackwardStorage<Traits>::stages;
    const int role = warp - consumer_warps;
    if (role == reducer_warps) {
      BackwardLoader<Traits>(params, storage).run();
    } else if (role < reducer_warps && lane_index() == 0) {
      DqReducer<Traits>(params.backward, storage).run(role);
    }
  } else {
    grow_registers<Traits::consumer_registers>();
    BackwardConsumer<Traits>(params.backward, storage, warp).run();
  }
}

}  // namespace attnjit::device::hopper
