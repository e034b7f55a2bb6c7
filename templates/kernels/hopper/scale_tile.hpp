// The scales of one block's K or V in shared memory.
#pragma once

#include "arch/scaled_row.hpp"
#include "arch/sm90/shared_moves.hpp"
#include "arch/sm90/sync.hpp"

namespace attnjit::device::hopper {

/// A key has whole words for each of the tile's KV heads. What pads them is zero.
template <class Traits, int Columns>
struct alignas(16) ScaleTile {
  static constexpr int bytes = row_format<Traits>().scale_bytes(Columns);
  static constexpr int head_words = ceil_div(bytes, 4);

  u32 words[Traits::block_keys][Traits::tile_kv_heads * head_words];

  /// Starts to copy one key's scales, or to write zeros without reading any.
  ATTNJIT_INLINE void copy(int key, u64 scales, i64 head_stride, bool reads) {
    if constexpr (bytes == 16 && Traits::tile_kv_heads == 1) {
      if (scales % 16 == 0) return gather_piece(shared_address(words[key]), scales, reads);
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::tile_kv_heads * head_words; ++i) {
      const int first = i % head_words * 4;
      const u64 source = scales + i / head_words * head_stride + first;
      if constexpr (bytes % 4 == 0) {
        gather_piece<4>(shared_address(&words[key][i]), source, reads);
      } else {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const auto* each = reinterpret_cast<const u8*>(source);
        u32 word = 0;
        ATTNJIT_UNROLL
        for (int j = 0; j < min(bytes - first, 4); ++j) word |= reads ? u32{each[j]} << 8 * j : 0;
        words[key][i] = word;
      }
    }
  }

  /// Each lane of the warp that copies calls this after its keys.
  ATTNJIT_INLINE static void publish(Barrier& ready) {
    if constexpr (bytes % 4 == 0) {
      ready.arrive_after_copies();
    } else {
      ready.arrive();
    }
  }
};

}  // namespace attnjit::device::hopper
