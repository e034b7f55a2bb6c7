// Forward attention on the matrix instructions of a single warp, on NVIDIA and on AMD. Several CTAs
// share an SM, and so fill each other's waits.
#pragma once

#include "attention/schedule/even.hpp"
#include "attention/schedule/planned.hpp"
#include "attention/schedule/ragged.hpp"
#include "kernels/tracer.hpp"
#include "kernels/traits.hpp"
#include "kernels/warp/loop.hpp"

namespace attnjit::device::warp {

using Params = ForwardParams;

template <class Traits>
ATTNJIT_INLINE Tile find_piece(const Params& params, int number) {
  if constexpr (Traits::device_lengths) return planned_piece<Traits, WarpLanes>(params, number);
  // Only fp32 splits the keys of a long causal prefill.
  if constexpr (Traits::split_kv && Traits::precise && Traits::causal)
    return even_piece<Traits>(params, longest_first<Traits>(params, number));
  if constexpr (Traits::split_kv) return even_piece<Traits>(params, number);
  return RaggedSchedule<Traits, WarpLanes>(params).tile(number);
}

/// The first warp puts the CTA's next tile in shared memory. Between two tiles the schedule's state
/// waits there too, which spares the main loop its registers.
template <class Traits>
ATTNJIT_INLINE void take_tile(const Params& params, Storage<Traits>& storage, bool first) {
  if (first || !Traits::batch_invariant || storage.chunks.is_done()) {
    int number = cta_index();
    if (!first) {
      number = Traits::device_lengths ? draw_number(params.schedule.counter)
                                      : storage.tile_number + cta_count();
    }
    const Tile piece = find_piece<Traits>(params, number);
    sync_warp();
    if (lane_index() == 0) {
      storage.tile = piece;
      storage.chunks = {piece.blocks, 0};
      storage.tile_number = number;
    }
  }
  sync_warp();
  if (Traits::batch_invariant && lane_index() == 0 && !storage.chunks.is_done())
    storage.chunks.template take<Traits>(storage.tile, params.schedule.chunk_blocks);
  if constexpr (Traits::sparse) {
    sync_warp();
    count_sparse_steps<Traits, WarpLanes>(params, storage.tile);
  }
}

template <WarpTraits Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes);
  auto& storage = shared_memory<Storage<Traits>>();
  Tracer<Traits> tracer(params);
  ATTNJIT_NO_UNROLL
  for (bool first = true;; first = false) {
    if (Warps<Traits>::own() == 0) take_tile(params, storage, first);
    sync_cta();
    if (uniform(storage.tile.blocks.count) == 0) return;
    tracer.start(storage.tile);
    Loop<Traits>(params, storage).run();
    sync_cta();
    tracer.stop();
  }
}

}  // namespace attnjit::device::warp
