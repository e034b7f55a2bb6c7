// Writes each block of an FP8 V to the workspace as long_fp8.hpp reads it: transposed, swizzled,
// and with its keys in the order that P has in registers. Keys past a sequence's end become zeros.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/schedule/batch_cursor.hpp"
#include "kernels/hopper/long_fp8/storage.hpp"

namespace attnjit::device::hopper {

using Params = TransposeVParams;

/// Four words of four bytes each become four words of one byte from each.
ATTNJIT_INLINE Words<4> transpose_bytes(u32 a, u32 b, u32 c, u32 d) {
  const u32 low[2] = {pick_bytes(a, b, 0x5140), pick_bytes(c, d, 0x5140)};
  const u32 high[2] = {pick_bytes(a, b, 0x7362), pick_bytes(c, d, 0x7362)};
  return {{pick_bytes(low[0], low[1], 0x5410), pick_bytes(low[0], low[1], 0x7632),
           pick_bytes(high[0], high[1], 0x5410), pick_bytes(high[0], high[1], 0x7632)}};
}

/// A thread takes eight columns of sixteen keys, which make one piece in each of eight rows.
template <class Traits>
ATTNJIT_INLINE void transpose_block(const Params& params, const Sequence& sequence, int kv_head,
                                    int block) {
  constexpr u32 ones = is_same<typename Traits::Value, fp8_e4m3> ? 0x38383838 : 0x3c3c3c3c;
  const int piece = thread_index() % 8;
  const int column = thread_index() / 8 * 8;
  if (column > Traits::v_head_dim) return;
  const u32 fill = column == Traits::v_head_dim ? ones : 0;
  const int first = block * transposed_v_keys + 16 * piece;
  Words<2> keys[16];
  ATTNJIT_UNROLL
  for (int i = 0; i < 16; ++i) {
    const u8* row =
        params.forward.v.row<u8>(sequence.kv.batch, sequence.kv.row + first + i, kv_head);
    const bool is_read = column < Traits::v_head_dim && first + i < sequence.kv_len;
    keys[i] = is_read ? *reinterpret_cast<const Words<2>*>(row + column) : Words<2>{{fill, fill}};
  }
  auto* rows = reinterpret_cast<Words<4>(*)[8]>(
      transposed_v_block<Traits>(params.forward, params.values, sequence, kv_head, block));
  ATTNJIT_UNROLL
  for (int half = 0; half < 2; ++half) {
    Words<4> by_lane[4];  // A lane of a quad has two neighbouring keys, and those eight further on.
    ATTNJIT_UNROLL
    for (int key = 0; key < 8; key += 2) {
      by_lane[key / 2] = transpose_bytes(keys[key].at[half], keys[key + 1].at[half],
                                         keys[key + 8].at[half], keys[key + 9].at[half]);
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = 4 * half + i;
      rows[column + row][piece ^ row] = {
          {by_lane[0].at[i], by_lane[1].at[i], by_lane[2].at[i], by_lane[3].at[i]}};
    }
  }
}

template <class Traits>
ATTNJIT_INLINE void transpose_v(const Params& params) {
  static_assert(Traits::threads >= Traits::v_head_dim + sum_rows);
  BatchCursor<Traits, WarpLanes> cursor(params.forward);
  ATTNJIT_NO_UNROLL
  for (int number = cta_index();; number += cta_count()) {
    const auto [sequence, unit] = cursor.find(number, [&](const Sequence& counted) {
      return params.kv_heads * ceil_div(counted.kv_len, transposed_v_keys);
    });
    if (unit < 0) return;
    transpose_block<Traits>(params, sequence, unit % params.kv_heads, unit / params.kv_heads);
  }
}

}  // namespace attnjit::device::hopper
