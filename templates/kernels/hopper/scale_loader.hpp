// Loads the scales of K and V into the rings that their rows arrive in. They are too narrow for
// TMA, so each lane copies those of a key. The warp that loads Q has the time for it.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/kv_source.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class ScaleLoader {
  static constexpr int passes = ceil_div(Traits::block_keys, warp_lanes);

 public:
  ATTNJIT_INLINE ScaleLoader(const ForwardParams& params, Storage<Traits>& storage)
      : params_(params), storage_(storage), k_(storage.loaded_k()), v_(storage.loaded_v()) {}

  ATTNJIT_INLINE void load(const Tile& tile) {
    static_assert(!Storage<Traits>::one_loader && Traits::block_keys % warp_lanes == 0);
    const KvSource<Traits> source(params_, tile.sequence);
    BlockIterator<Traits, WarpLanes> blocks(params_, tile);
    const int head = tile.kv_head * Traits::tile_kv_heads;
    ATTNJIT_NO_UNROLL
    for (int steps = step_count<Traits>(tile); steps > 0; --steps) {
      const int first_key = blocks.next().block * Traits::block_keys;
      const auto key = [&](int pass) { return first_key + pass * warp_lanes + lane_index(); };
      int entries[passes];
      ATTNJIT_UNROLL
      for (int pass = 0; pass < passes; ++pass) entries[pass] = source.read_entry(key(pass), 1);
      Origin places[passes];
      ATTNJIT_UNROLL
      for (int pass = 0; pass < passes; ++pass)
        places[pass] = source.locate(key(pass), 1, entries[pass]);
      fill(k_, storage_.k_scales.all, source.k_scales(first_key), places, head);
      if constexpr (!Traits::values_in_keys)
        fill(v_, storage_.v_scales.all, source.v_scales(first_key), places, head);
    }
  }

 private:
  template <class Ring, class Slot>
  ATTNJIT_INLINE static void fill(Ring& ring, Slot* slots, const TensorRef& scales,
                                  const Origin (&places)[passes], int head) {
    ring.push([&](auto& /*rows*/, Barrier& ready) {
      ATTNJIT_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        const auto [batch, row] = places[pass];
        slots[ring.stage()].copy(pass * warp_lanes + lane_index(),
                                 scales.row<u8>(max(batch, 0), row, head), scales.head_stride,
                                 batch != KvSource<Traits>::nowhere);
      }
      Slot::publish(ready);
    });
  }

  const ForwardParams& params_;
  Storage<Traits>& storage_;
  typename Storage<Traits>::LoadedKCursor k_;
  typename Storage<Traits>::LoadedVCursor v_;
};

}  // namespace attnjit::device::hopper
