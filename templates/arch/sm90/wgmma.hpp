// Hopper's warpgroup matrix product: its ordering and its register layout. The instruction itself
// names every register, so it is generated for the exact tile shape.
#pragma once

#include "arch/row_lanes.hpp"
#include "arch/sm90/sync.hpp"

namespace attnjit::device {

inline constexpr int wgmma_rows = 64;

/// The terms that one instruction sums.
template <class Element>
inline constexpr int wgmma_depth = 32 / sizeof(Element);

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

template <class Integer, int N>
ATTNJIT_INLINE void pin(Integer (&registers)[N]) {
  ATTNJIT_UNROLL
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

template <int Steps>
ATTNJIT_INLINE void pin(u32 (&operand)[Steps][4]) {
  ATTNJIT_UNROLL
  for (int i = 0; i < 4 * Steps; ++i) asm volatile("" : "+r"(operand[i / 4][i % 4])::"memory");
}

/// Waits for the product into `result`, after which `Later` others were committed.
template <int Later, class Sum, int N>
ATTNJIT_INLINE void wgmma_wait(Sum (&result)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
  pin(result);
}

/// The accumulators of one of several products of `Columns` each.
template <int Columns, class Sum, int N>
ATTNJIT_INLINE auto& part_of(Sum (&sums)[N], int index) {
  return reinterpret_cast<Sum(&)[Columns / 2]>(sums[Columns / 2 * index]);
}

/// Joins two pairs of 8-bit elements into one word.
ATTNJIT_INLINE u32 join_pairs(u32 low, u32 high) {
  u32 four = 0;
  asm("mov.b32 %0, {%1, %2};"
      : "=r"(four)
      : "h"(static_cast<u16>(low)), "h"(static_cast<u16>(high)));
  return four;
}

/// Writes consecutive pairs that pack() made, all at once.
template <class Element>
ATTNJIT_INLINE void store_pairs(Element* row, int piece, const u32 (&x)[4]) {
  if constexpr (is_quantised<Element>) {
    reinterpret_cast<uint2*>(row)[piece] = {join_pairs(x[0], x[1]), join_pairs(x[2], x[3])};
  } else {
    reinterpret_cast<uint4*>(row)[piece] = {x[0], x[1], x[2], x[3]};
  }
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

/// The layout of wgmma's accumulators. Warpgroups are stacked from thread 0 down, but with a
/// `FirstColumn` this is the second warpgroup, beside the first. A warp holds 16 rows. Four lanes
/// share a row, each with two adjacent columns of every eight.
template <int Columns, int FirstColumn = 0>
struct WgmmaLayout : QuadLanes {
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

  /// Counts a lane's slots whose column() is below this one, as if the slots had no end.
  ATTNJIT_INLINE static int slots_before(int column) {
    return (column >> 3) * 2 + min(column & 7, 2);
  }

  /// Each lane asks holds(column) for one of 32 columns. Bit column(j) of the result is the answer
  /// for slot j. That is so only in the `Voter` itself, since a layout that derives from it may
  /// move its columns.
  using Voter = WgmmaLayout<Columns>;
  template <class Holds>
  ATTNJIT_INLINE static u32 own_votes(Holds holds) {
    return ballot(holds(lane_index())) >> first_column();
  }

  /// Rounds accumulators into the A operands of a product's steps. An 8-bit operand wants four
  /// neighbouring columns in a lane. It gets the lane's own four of sixteen, so the B operand must
  /// be in that order: 0 1 8 9, 2 3 10 11, 4 5 12 13, 6 7 14 15.
  template <class Element, int Steps>
  ATTNJIT_INLINE static void to_operand(const float (&values)[Columns / 2],
                                        u32 (&operand)[Steps][4]) {
    static_assert(Steps * wgmma_depth<Element> == Columns);
    const auto pair = [&](int r, int j) {
      return pack<Element>(values[index(r, j)], values[index(r, j + 1)]);
    };
    ATTNJIT_UNROLL
    for (int i = 0; i < 4 * Steps; ++i) {
      if constexpr (is_quantised<Element>) {
        operand[i / 4][i % 4] = join_pairs(pair(i % 2, i / 2 * 4), pair(i % 2, i / 2 * 4 + 2));
      } else {
        operand[i / 4][i % 4] = pair(i % 2, i / 2 * 2);
      }
    }
  }

  /// Writes the first `columns` of row r, eight a lane. `destination` must be aligned to that.
  template <class Element>
  ATTNJIT_INLINE static void store_row(const float (&values)[Columns / 2], int r,
                                       Element* destination, bool enabled, int columns = Columns) {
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
      if (enabled && (first + 4 <= columns / 8 || first + quad_lane < columns / 8))
        store_pairs(destination, first + quad_lane, pairs);
    }
  }

  ATTNJIT_INLINE static void store_row(const float (&values)[Columns / 2], int r,
                                       float* destination, bool enabled) {
    if (enabled) store_floats(values, r, destination + (first_column() - FirstColumn));
  }

  /// Writes this lane's part of row r, unrounded. `destination` is the address of its first column.
  /// Swapping pairs between lanes, for stores of 16 bytes, is no faster.
  ATTNJIT_INLINE static void store_floats(const float (&values)[Columns / 2], int r,
                                          float* destination) {
    ATTNJIT_UNROLL
    for (int j = 0; j < slots; j += 2)
      *reinterpret_cast<float2*>(destination + column(j)) = {values[index(r, j)],
                                                             values[index(r, j + 1)]};
  }
};

}  // namespace attnjit::device
