// Hopper's warpgroup matrix product: its ordering and its register layout. The instruction itself
// names every register, so it is generated for the exact tile shape.
#pragma once

#include "arch/row_lanes.hpp"
#include "arch/sm90_sync.hpp"

namespace attnjit::device {

inline constexpr int wgmma_rows = 64;
inline constexpr int wgmma_depth = 16;

ATTNJIT_INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
ATTNJIT_INLINE void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Stops the compiler from moving a use of these registers across an asynchronous product.
template <int N>
ATTNJIT_INLINE void pin(float (&registers)[N]) {
  ATTNJIT_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

/// Waits for the product into `result`, after which `Later` others were committed.
template <int Later, int N>
ATTNJIT_INLINE void wgmma_wait(float (&result)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
  pin(result);
}

/// Two elements in one register, rounded to nearest even.
template <class Element>
ATTNJIT_INLINE u32 pack(float low, float high) {
  u32 pair = 0;
  if constexpr (is_same<Element, fp16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <class Element>
ATTNJIT_INLINE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (is_same<Element, fp16>) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

/// The accumulators of warpgroups stacked from thread 0; with a `FirstColumn`, of the second one
/// beside the first. A warp holds 16 rows; four lanes share a row, each with two adjacent columns
/// of every eight.
template <int Columns, int FirstColumn = 0>
struct WgmmaLayout : RowLanes<4> {
  static_assert(Columns % 8 == 0);
  static constexpr int warp_rows = 16;
  static constexpr int rows = 2;
  static constexpr int slots = Columns / 4;

  ATTNJIT_INLINE static constexpr int index(int r, int j) { return j / 2 * 4 + r * 2 + j % 2; }
  ATTNJIT_INLINE static constexpr int row(int r) { return r * 8; }
  ATTNJIT_INLINE static constexpr int column(int j) { return j / 2 * 8 + j % 2; }
  ATTNJIT_INLINE static int first_column() { return FirstColumn + lane_index() % 4 * 2; }
  ATTNJIT_INLINE static int first_row() {
    const int stacked = static_cast<int>(threadIdx.x / warp_lanes) * warp_rows + lane_index() / 4;
    return FirstColumn == 0 ? stacked : stacked - wgmma_rows;
  }

  /// Eight accumulators, packed in order, are the register operand of one step of a product.
  template <class Element, int Steps>
  ATTNJIT_INLINE static void to_operand(const float (&values)[Columns / 2],
                                        u32 (&operand)[Steps][4]) {
    static_assert(Steps * wgmma_depth == Columns);
    ATTNJIT_UNROLL
    for (int i = 0; i < Columns / 4; ++i) {
      operand[i / 4][i % 4] = pack<Element>(values[2 * i], values[2 * i + 1]);
    }
  }

  /// Writes row r, 16 bytes a lane. `destination` must be aligned to that.
  template <class Element>
  ATTNJIT_INLINE static void store_row(const float (&values)[Columns / 2], int r,
                                       Element* destination, bool enabled) {
    constexpr int pieces = Columns / 8;
    const int quad_lane = lane_index() % 4;
    ATTNJIT_UNROLL
    for (int first = 0; first < pieces; first += 4) {
      u32 pairs[4] = {};
      ATTNJIT_UNROLL
      for (int i = 0; i < min(4, pieces - first); ++i) {
        const int j = 2 * (first + i);
        pairs[i] = pack<Element>(values[index(r, j)], values[index(r, j + 1)]);
      }
      transpose_in_quad(pairs);
      if (enabled && (first + 4 <= pieces || first + quad_lane < pieces)) {
        reinterpret_cast<uint4*>(destination)[first + quad_lane] = {pairs[0], pairs[1], pairs[2],
                                                                    pairs[3]};
      }
    }
  }

  /// Writes this lane's part of row r, unrounded. `destination` is that of its first column.
  ATTNJIT_INLINE static void store_floats(const float (&values)[Columns / 2], int r,
                                          float* destination) {
    ATTNJIT_UNROLL
    for (int j = 0; j < slots; j += 2)
      *reinterpret_cast<float2*>(destination + column(j)) = {values[index(r, j)],
                                                             values[index(r, j + 1)]};
  }

 private:
  ATTNJIT_INLINE static void transpose_in_quad(u32 (&x)[4]) {
    ATTNJIT_UNROLL
    for (int bit = 1; bit <= 2; bit *= 2) {
      const bool upper = (lane_index() & bit) != 0;
      ATTNJIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        if ((i & bit) != 0) continue;
        const u32 received = exchange(upper ? x[i] : x[i + bit], bit);
        x[i] = upper ? received : x[i];
        x[i + bit] = upper ? x[i + bit] : received;
      }
    }
  }
};

}  // namespace attnjit::device
