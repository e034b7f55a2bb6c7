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
    if constexpr (!Traits::key_indices && passes > 1) {
      if (!Traits::paged || params_.pages.keys_per_copy >= passes)
        return load_in_runs<passes>(tile);
    }
    load_in_runs<1>(tile);
  }

 private:
  /// A lane looks up `Run` keys at once, which must share a page. Finding each key by itself takes
  /// longer than decode has for a block.
  template <int Run>
  ATTNJIT_INLINE void load_in_runs(const Tile& tile) {
    constexpr int lookups = passes / Run;
    const KvSource<Traits> source(params_, tile.sequence);
    BlockIterator<Traits, WarpLanes> blocks(params_, tile);
    const int head = tile.kv_head * Traits::tile_kv_heads;
    const int end = tile.sequence.kv_len;
    ATTNJIT_NO_UNROLL
    for (int steps = step_count<Traits>(tile); steps > 0; --steps) {
      const int first_key = blocks.next().block * Traits::block_keys;
      const auto key = [&](int i) { return first_key + (i * warp_lanes + lane_index()) * Run; };
      int entries[lookups];
      ATTNJIT_UNROLL
      for (int i = 0; i < lookups; ++i) entries[i] = source.read_entry(key(i), Run);
      Origin places[lookups];
      ATTNJIT_UNROLL
      for (int i = 0; i < lookups; ++i) places[i] = source.locate(key(i), Run, entries[i]);
      fill(k_, storage_.k_scales.all, source.k_scales(first_key), places, head, end - first_key);
      if constexpr (!Traits::values_in_keys)
        fill(v_, storage_.v_scales.all, source.v_scales(first_key), places, head, end - first_key);
    }
  }

  /// Neighbouring lanes copy neighbouring keys, of which the block has the first `keys`.
  template <class Ring, class Slot, int Lookups>
  ATTNJIT_INLINE static void fill(Ring& ring, Slot* slots, const TensorRef& scales,
                                  const Origin (&places)[Lookups], int head, int keys) {
    constexpr int run = passes / Lookups;
    const auto exists = [&](int i) { return places[i].batch != KvSource<Traits>::nowhere; };
    const auto address = [&](int i) {
      return reinterpret_cast<u64>(scales.row<u8>(max(places[i].batch, 0), places[i].row, head));
    };
    const u64 own_run = run > 1 && exists(0) ? address(0) : 0;
    const i64 in_run = lane_index() % run * scales.row_stride;
    ring.push([&](auto& /*rows*/, Barrier& ready) {
      Slot& slot = slots[ring.stage()];
      ATTNJIT_UNROLL
      for (int pass = 0; pass < passes; ++pass) {
        const int key = pass * warp_lanes + lane_index();
        if constexpr (run == 1) {
          slot.copy(key, address(pass), scales.head_stride, exists(pass));
        } else {
          const u64 first = shuffle(own_run, key / run);
          slot.copy(key, first + in_run, scales.head_stride, first != 0 && key < keys);
        }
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
