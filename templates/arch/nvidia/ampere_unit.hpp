// The matrix unit of NVIDIA's GPUs from Ampere on, and Turing's, whose products are half as deep.
#pragma once

#include "arch/matrix_unit.hpp"
#include "arch/nvidia/mma.hpp"
#include "arch/row_lanes.hpp"

namespace attnjit::device {

template <class Operand, bool HalfDepth = false>
struct AmpereUnit {
  using Element = Operand;
  using Sum = Choose<is_same<Element, int8>, int, float>;
  template <int Columns>
  using View = PaddedView<Element, Columns>;
  static constexpr int score_depth = 32 / sizeof(Element);
  static constexpr int value_depth = 16;
  static constexpr int value_patches = 1;
  static constexpr int run = 8;
  static constexpr float p_gain = 1;
  static constexpr bool copies_async = !HalfDepth;

  /// Four lanes share a row, each with two adjacent columns of every eight.
  struct Patch : QuadLanes {
    static constexpr int rows = 2;
    static constexpr int slots = 4;

    ATTNJIT_INLINE static constexpr int index(int r, int j) { return j / 2 * 4 + r * 2 + j % 2; }
    ATTNJIT_INLINE static constexpr int row(int r) { return r * 8; }
    ATTNJIT_INLINE static constexpr int column(int j) { return j / 2 * 8 + j % 2; }
    ATTNJIT_INLINE static int first_row() { return lane_index() / 4; }
    ATTNJIT_INLINE static int first_column() { return lane_index() % 4 * 2; }
  };

  template <class View>
  ATTNJIT_INLINE static uint4 load_queries(View tile, int row, int term) {
    return load<false>(tile, row, term, lane_index() % 16, lane_index() / 16);
  }

  template <class View>
  ATTNJIT_INLINE static uint4 load_keys(View tile, int key, int term) {
    return load<false>(tile, key, term, lane_index() / 16 * 8 + lane_index() % 8,
                       lane_index() / 8 % 2);
  }

  template <class View>
  ATTNJIT_INLINE static uint4 load_values(View tile, int key, int column) {
    return load<true>(tile, key, column, lane_index() % 16, lane_index() / 16);
  }

  ATTNJIT_INLINE static uint4 to_p_operand(const float* patch) {
    const auto pair = [&](int i) { return pack<Element>(patch[i], patch[i + 1]); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  /// The same operand from shared memory, where the terms may run down a `Transposed` tile.
  template <bool Transposed, class View>
  ATTNJIT_INLINE static uint4 load_p_operand(View tile, int row, int term) {
    if constexpr (!Transposed) return load_queries(tile, row, term);
    // NOLINTNEXTLINE(readability-suspicious-call-argument)
    return load<true>(tile, term, row, lane_index() / 16 * 8 + lane_index() % 8,
                      lane_index() / 8 % 2);
  }

  ATTNJIT_INLINE static void add_scores(Sum* patch, uint4 queries, uint4 keys) {
    multiply(patch, queries, keys);
  }

  ATTNJIT_INLINE static void add_values(float* patch, uint4 p, uint4 values) {
    multiply(patch, p, values);
  }

  ATTNJIT_INLINE static int gather_run(u32 (&pairs)[4]) {
    transpose_in_quad(pairs);
    return lane_index() % 4 * run - Patch::first_column();
  }

  ATTNJIT_INLINE static void pin(Sum& /*sum*/) {}

  /// Has the compiler take an address as it is, so that small steps from it become immediates.
  template <class Word>
  ATTNJIT_INLINE static const Word* opaque(const Word* address) {
#ifdef __CUDA_ARCH__
    asm("" : "+l"(address));
#endif
    return address;
  }

  ATTNJIT_INLINE static void copy_async(void* tile, int offset, const void* from, bool reads) {
    device::copy_async(shared_address(tile) + offset, from, reads);
  }
  ATTNJIT_INLINE static void wait_for_copies() { device::wait_for_copies(); }

 private:
  template <bool Transposed, class View>
  ATTNJIT_INLINE static uint4 load(View tile, int row, int column, int own_row, int own_half) {
    const u32 own = shared_address(tile.origin) + View::offset(own_row, 0) + own_half * 16;
    return load_matrices<Transposed>(own + View::offset(row, column));
  }

  template <class AnySum>
  ATTNJIT_INLINE static void multiply(AnySum* patch, uint4 rows, uint4 columns) {
    if constexpr (HalfDepth) {
      mma_16x8x8(patch, {rows.x, rows.y}, columns.x);
      mma_16x8x8(patch + 4, {rows.x, rows.y}, columns.z);
      mma_16x8x8(patch, {rows.z, rows.w}, columns.y);
      mma_16x8x8(patch + 4, {rows.z, rows.w}, columns.w);
    } else {
      mma_16x8<Element>(patch, rows, {columns.x, columns.y});
      mma_16x8<Element>(patch + 4, rows, {columns.z, columns.w});
    }
  }
};

template <class Operand>
using TuringUnit = AmpereUnit<Operand, true>;

}  // namespace attnjit::device
