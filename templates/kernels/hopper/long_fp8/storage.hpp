// What the loop for long FP8 prefill keeps in the workspace and in shared memory.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "attention/sequence.hpp"

namespace attnjit::device::hopper {

/// A block of V^T, with eight rows of ones under it. The workspace holds the images of these.
template <class Traits>
using TransposedV =
    SharedTile<typename Traits::Value, Traits::v_head_dim + sum_rows, transposed_v_keys>;

/// Each sequence of a ragged batch has a spare block, so its first is found with no running sum.
template <class Traits>
ATTNJIT_INLINE char* transposed_v_block(const ForwardParams& params, const TransposedValues& values,
                                        const Sequence& sequence, int kv_head, int block) {
  const int first = Traits::device_lengths
                        ? sequence.kv.row / transposed_v_keys + sequence.index
                        : ceil_div(params.sequences.kv_rows, transposed_v_keys) * sequence.index;
  return values.data + (i64{kv_head} * values.head_blocks + first + block) *
                           static_cast<i64>(sizeof(TransposedV<Traits>));
}

/// The part of O that has been folded. Each thread has its own pieces, in the order of its
/// registers.
template <int Columns, int Threads>
struct FoldedOutput {
  static constexpr bool is_rounded = Columns > 128;  ///< To bf16.
  static constexpr int piece_values = is_rounded ? 8 : 4;
  static constexpr int pieces = Columns / 2 / piece_values;

  alignas(16) Words<4> at[pieces][Threads];

  ATTNJIT_INLINE static Words<4> packed(const float* values) {
    Words<4> piece;
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i, values += piece_values / 4) {
      piece.at[i] =
          is_rounded ? pack<bf16>(values[0], values[1]) : __builtin_bit_cast(u32, values[0]);
    }
    return piece;
  }

  ATTNJIT_INLINE static float value(const Words<4>& piece, int i) {
    if constexpr (!is_rounded) return __builtin_bit_cast(float, piece.at[i]);
    const u32 pair = piece.at[i / 2];
    return __builtin_bit_cast(float, i % 2 == 0 ? pair << 16 : pair & 0xffff0000);
  }
};

}  // namespace attnjit::device::hopper
