// Backward attention on Hopper, in one pass of five products. One persistent CTA runs on each SM.
// It holds a block of keys with their dK and dV, streams the queries of the whole GQA group past
// them, and adds each tile's partial dQ to an fp32 accumulator in the workspace. For wide
// heads it stores dS there instead, and where its block has all the keys it writes dQ itself. Where
// sums are split, it takes only a part of those queries.
//
// Two warpgroups do the maths. In the third, one warp loads and two reduce dQ.
#pragma once

#include "kernels/hopper/backward/loader.hpp"
#include "kernels/hopper/backward/lockstep.hpp"
#include "kernels/hopper/backward/relay.hpp"
#include "kernels/hopper/backward/staggered.hpp"
#include "kernels/tracer.hpp"
#include "kernels/traits.hpp"

namespace attnjit::device::hopper {

using Params = HopperBackwardParams;

template <class Loop, class Traits>
ATTNJIT_INLINE void consume(const BackwardParams& params, BackwardStorage<Traits>& storage,
                            int warp) {
  Loop loop(params, storage, warp);
  Tracer<Traits> tracer(params.forward);
  ATTNJIT_NO_UNROLL
  while (loop.wait()) {
    const KeyNote& note = loop.key_note();
    tracer.start(note.tile, note.steps);
    loop.start();
    loop.run(uniform(note.steps));
    loop.finish();
    tracer.stop();
  }
}

template <HopperBackwardTraits Traits>
ATTNJIT_INLINE void backward(const Params& params) {
  static_assert(sizeof(BackwardStorage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::threads == consumer_threads + warpgroup_threads);
  auto& storage = shared_memory<BackwardStorage<Traits>>();
  if (thread_index() == 0) storage.init();
  if (thread_index() == warp_lanes) {
    storage.query_slots[0].prefetch_maps(params.q, params.d_out);
    storage.key_slots[0].prefetch_maps(params.k, params.v);
  }
  for (auto& slot : storage.query_slots) slot.clear_padding();
  for (auto& slot : storage.key_slots) slot.clear_padding();
  sync_cta();
  wait_for_previous_kernel();
  if (Traits::stores_ds && cta_index() == 0) dq_tile_counter(params.backward) = 0;

  const int warp = warp_index();
  if (warp >= consumer_warps) {
    shrink_registers<Traits::producer_registers>();
    const int role = warp - consumer_warps;
    if (role == reducer_warps) {
      BackwardLoader<Traits>(params, storage).run();
      let_next_kernel_start();
    } else if constexpr (BackwardStorage<Traits>::reduces_dq) {
      if (role < reducer_warps && lane_index() == 0)
        DqReducer<Traits>(params.backward, storage).run(role);
    }
  } else {
    grow_registers<Traits::consumer_registers>();
    if constexpr (!Traits::stores_ds) {
      using Loop = Choose<Traits::staggered, StaggeredLoop<Traits>, LockstepLoop<Traits>>;
      consume<Loop>(params.backward, storage, warp);
    } else if (warp < warpgroup_warps) {
      consume<RelayLoop<Traits, /*SumsDv=*/true>>(params.backward, storage, warp);
    } else {
      consume<RelayLoop<Traits, /*SumsDv=*/false>>(params.backward, storage, warp);
    }
  }
}

}  // namespace attnjit::device::hopper
