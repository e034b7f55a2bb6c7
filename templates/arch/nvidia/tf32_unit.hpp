// Products of fp32 numbers on NVIDIA's tensor cores, from Ampere on. Each number is split into two
// TF32 halves, and a product is the three largest of the four that these make (3xTF32).
#pragma once

#include "arch/nvidia/ampere_unit.hpp"

namespace attnjit::device {

template <class Operand>
struct Tf32Unit : AmpereUnit<Operand> {
  static_assert(is_same<Operand, fp32>);
  static constexpr int score_depth = 16;

  /// A lane's part of 16 x 16 numbers, eight terms at a time.
  struct Split {
    uint4 high[2];
    uint4 low[2];
  };

  template <class View>
  ATTNJIT_INLINE static Split load_queries(View tile, int row, int term) {
    return split(Base::load_queries(tile, row, term), Base::load_queries(tile, row, term + 8));
  }

  template <class View>
  ATTNJIT_INLINE static Split load_keys(View tile, int key, int term) {
    return split(Base::load_keys(tile, key, term), Base::load_keys(tile, key, term + 8));
  }

  /// The instruction wants terms t and t + 4 of a lane that has P for keys 2t and 2t + 1. So V
  /// takes its keys in that order too, which spares P any exchange between lanes.
  template <class View>
  ATTNJIT_INLINE static Split load_values(View tile, int key, int column) {
    const View own = tile.from(lane_index() % 4 * 2, lane_index() / 4).from(key, column);
    const auto at = [&](int down, int across) { return own.template words<1>(down, across).at[0]; };
    return split({at(0, 0), at(1, 0), at(0, 8), at(1, 8)},
                 {at(8, 0), at(9, 0), at(8, 8), at(9, 8)});
  }

  ATTNJIT_INLINE static Split to_p_operand(const float* patch) {
    const auto at = [&](int i) { return __builtin_bit_cast(u32, patch[i]); };
    return split({at(0), at(2), at(1), at(3)}, {at(4), at(6), at(5), at(7)});
  }

  template <bool Transposed, class View>
  ATTNJIT_INLINE static Split load_p_operand(View tile, int row, int term) {
    const auto from = [](View view, int down, int across) {
      return Transposed ? view.from(across, down) : view.from(down, across);
    };
    const View own = from(from(tile, lane_index() / 4, lane_index() % 4 * 2), row, term);
    float patch[8];
    ATTNJIT_UNROLL
    for (int i = 0; i < 8; ++i) patch[i] = *from(own, i / 2 % 2 * 8, i / 4 * 8 + i % 2).origin;
    return to_p_operand(patch);
  }

  ATTNJIT_INLINE static void add_scores(float* patch, const Split& queries, const Split& keys) {
    add_product(patch, queries, keys);
  }

  ATTNJIT_INLINE static void add_values(float* patch, const Split& p, const Split& values) {
    add_product(patch, p, values);
  }

  /// Always true, since shared memory has more bytes than a block has keys. The assembler cannot
  /// know that, so a branch on it keeps the steps of P V apart. Mixed, they would spill.
  ATTNJIT_INLINE static bool starts_step(int key) {
    int shared_bytes = -1;
#ifdef __CUDA_ARCH__
    asm volatile("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
#endif
    return key != shared_bytes;
  }

 private:
  using Base = AmpereUnit<Operand>;

  /// The high half is rounded to nearest, so what the tensor cores drop of the low one has no bias.
  ATTNJIT_INLINE static void split(u32 bits, u32& high, u32& low) {
    constexpr int dropped = 13;  // Bits of fp32's fraction.
    high = (bits + (1U << (dropped - 1))) & ~0U << dropped;
    low =
        __builtin_bit_cast(u32, __builtin_bit_cast(float, bits) - __builtin_bit_cast(float, high));
  }

  ATTNJIT_INLINE static Split split(uint4 first, uint4 second) {
    Split halves;
    ATTNJIT_UNROLL
    for (int i = 0; i < 2; ++i) {
      const uint4 whole = i == 0 ? first : second;
      split(whole.x, halves.high[i].x, halves.low[i].x);
      split(whole.y, halves.high[i].y, halves.low[i].y);
      split(whole.z, halves.high[i].z, halves.low[i].z);
      split(whole.w, halves.high[i].w, halves.low[i].w);
    }
    return halves;
  }

  /// Tensor cores round every addition towards 0. So they start a fresh sum, with the small
  /// products first, and that is added to the patch with ordinary rounding.
  ATTNJIT_INLINE static void add_product(float* patch, const Split& left, const Split& right) {
    float sums[8] = {};
    const auto add = [&](const uint4(&rows)[2], const uint4(&columns)[2]) {
      Base::add_scores(sums, rows[0], columns[0]);
      Base::add_scores(sums, rows[1], columns[1]);
    };
    add(left.low, right.high);
    add(left.high, right.low);
    add(left.high, right.high);
    ATTNJIT_UNROLL
    for (int i = 0; i < 8; ++i) patch[i] += sums[i];
  }
};

}  // namespace attnjit::device
