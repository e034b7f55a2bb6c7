// Forward attention on Hopper. A persistent, warp-specialised CTA runs on each SM, or two. Its
// consumer warpgroups come first, and run one of the main loops. A producer warpgroup follows,
// which schedules tiles and loads them by TMA, and maybe a warpgroup of converters for 8-bit K and
// V. Those give up most of their registers to the consumers.
#pragma once

#include "kernels/hopper/converter.hpp"
#include "kernels/hopper/decode_sliced_k.hpp"
#include "kernels/hopper/long_fp8.hpp"
#include "kernels/hopper/mla.hpp"
#include "kernels/hopper/one_block.hpp"
#include "kernels/hopper/prefill.hpp"
#include "kernels/hopper/prefill_fp8.hpp"
#include "kernels/hopper/producer.hpp"
#include "kernels/hopper/scheduler.hpp"
#include "kernels/hopper/wide_head.hpp"
#include "kernels/traits.hpp"

namespace attnjit::device::hopper {

using Params = HopperForwardParams;

/// Sets the warpgroup's registers. In a CTA of two warpgroups, each already has all that it can
/// use.
template <class Traits, int Registers>
ATTNJIT_INLINE void set_registers() {
  constexpr int at_first = (1 << 16) / Traits::threads / Traits::min_ctas_per_sm / 8 * 8;
  if constexpr (Traits::threads <= 2 * warpgroup_threads) {
    return;
  } else if constexpr (Registers > at_first) {
    grow_registers<Registers>();
  } else {
    shrink_registers<Registers>();
  }
}

template <class Traits>
ATTNJIT_INLINE void produce(Producer role, const Params& params, Storage<Traits>& storage) {
  if (role == Producer::scheduler) {
    queue_tiles(params.forward, storage);
  } else if constexpr (Storage<Traits>::one_loader) {
    if (role == Producer::q) return load<Traits, true, true, true>(params, storage);
    convert(role == Producer::k ? 0 : 1, storage);
  } else if (role == Producer::q) {
    load<Traits, true, false, false>(params, storage);
  } else if (role == Producer::k) {
    load<Traits, false, true, false>(params, storage);
  } else {
    load<Traits, false, false, true>(params, storage);
  }
}

template <class Traits>
ATTNJIT_INLINE void consume(int warp, const ForwardParams& params, Storage<Traits>& storage) {
  if constexpr (!Traits::wide_head) {
    using Fp8 = Choose<Traits::transposed_first, LongFp8Loop<Traits>, Fp8PrefillLoop<Traits>>;
    using Usual = Choose<Traits::one_block, OneBlockLoop<Traits>, PrefillLoop<Traits>>;
    using Prefill = Choose<is_quantised<typename Traits::PvOperand>, Fp8, Usual>;
    using Loop = Choose<Traits::sliced_k, SlicedKDecodeLoop<Traits>, Prefill>;
    set_registers<Traits, Traits::consumer_registers>();
    Loop(params, storage, warp).run();
  } else if (warp < warpgroup_warps) {
    set_registers<Traits, Traits::consumer_registers>();
    WideHeadLeader<Traits>(params, storage, warp).run();
  } else {
    set_registers<Traits, Traits::follower_registers>();
    WideHeadFollower<Traits>(params, storage).run();
  }
}

template <class Traits>
ATTNJIT_INLINE void forward_with_producer(const Params& params) {
  static_assert(sizeof(Storage<Traits>) <= Traits::shared_bytes);
  static_assert(Traits::sliced_k ||
                Traits::tile_rows == Storage<Traits>::scoring_warps / warpgroup_warps * wgmma_rows);
  static_assert(Traits::threads ==
                (Traits::warpgroups + (Traits::converter_warpgroup ? 2 : 1)) * warpgroup_threads);

  using Shared = Storage<Traits>;
  auto& storage = shared_memory<Shared>();
  if (thread_index() == 0) storage.init(gathers<Traits>(params.forward));
  if (thread_index() == warp_lanes) {
    Shared::QTile::prefetch_joined_maps(params.q, params.q_chunks, params.q_rope);
    Shared::RawKTile::prefetch_maps(params.k);
    Shared::RawVTile::prefetch_maps(params.v);
    if constexpr (Traits::stages_bias) prefetch(params.bias);
  }
  storage.clear_padding();
  // Rows that no query is packed into are never loaded. Garbage there would slow their softmax.
  const int packed_rows = params.forward.packing.heads * params.forward.packing.queries;
  if (packed_rows < Traits::tile_rows) {
    for (auto& q : storage.q_slots) q.clear_rows(packed_rows, thread_index(), Traits::threads);
  }
  sync_cta();

  const int warp = warp_index();
  constexpr int first_converter = Shared::consumer_warps + warpgroup_warps;
  if (Traits::converter_warpgroup && warp >= first_converter) {
    if constexpr (Traits::converter_warpgroup) {
      set_registers<Traits, Traits::converter_registers>();
      convert(warp - first_converter, storage);
    }
  } else if (warp >= storage.consumer_warps) {
    set_registers<Traits, Traits::producer_registers>();
    produce(static_cast<Producer>(warp - storage.consumer_warps), params, storage);
  } else {
    consume(warp, params.forward, storage);
  }
}

template <HopperForwardTraits Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  if constexpr (Traits::mla) {
    mla::forward<Traits>(params);
  } else {
    forward_with_producer<Traits>(params);
  }
}

}  // namespace attnjit::device::hopper
