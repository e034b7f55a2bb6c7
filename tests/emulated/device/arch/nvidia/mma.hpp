// Takes the place of the header of this name in templates/. The layouts are those of the PTX ISA.
#pragma once

#include "arch/nvidia/gpu.hpp"
#include "matrices.hpp"

namespace attnjit::device {

inline Words<4>& shared_piece(u32 address) {
  return *reinterpret_cast<Words<4>*>(&shared_memory<char>() + address);
}

/// A copy may land at any time until its thread waits. So its place holds NaN until then.
struct PendingCopies {
  static constexpr int most = 96;
  u32 to[most];
  Words<4> data[most];
  int count;

  static PendingCopies& own() {
    static PendingCopies all[emulated::multiprocessors][512];
    return all[emulated::multiprocessor()][thread_index()];
  }
};

[[gnu::noinline]] inline void copy_async(u32 to, const void* from, bool reads) {
  PendingCopies& pending = PendingCopies::own();
  pending.to[pending.count] = to;
  pending.data[pending.count++] = reads ? *static_cast<const Words<4>*>(from) : Words<4>{};
  shared_piece(to) = {{~0U, ~0U, ~0U, ~0U}};
}

[[gnu::noinline]] inline void wait_for_copies() {
  PendingCopies& pending = PendingCopies::own();
  for (int i = 0; i < pending.count; ++i) shared_piece(pending.to[i]) = pending.data[i];
  pending.count = 0;
}

template <bool Transposed>
[[gnu::noinline]] uint4 load_matrices(u32 row) {
  const emulated::Word* rows = emulated::gather(row);
  const int group = lane_index() / 4;
  const int member = lane_index() % 4;
  const auto matrix = [&](int index) {
    const auto word = [&](int line, int pair) {
      return shared_piece(rows[8 * index + line]).at[pair];
    };
    if (!Transposed) return word(group, member);
    const auto element = [&](int line) { return word(line, group / 2) >> group % 2 * 16 & 0xffff; };
    return element(2 * member) | element(2 * member + 1) << 16;
  };
  return {matrix(0), matrix(1), matrix(2), matrix(3)};
}

[[gnu::noinline]] inline u32 transpose_matrix(u32 pair) {
  const emulated::Word* pairs = emulated::gather(pair);
  const int row = lane_index() / 4;
  const auto element = [&](int column) {
    return pairs[4 * column + row / 2] >> row % 2 * 16 & 0xffff;
  };
  return element(lane_index() % 4 * 2) | element(lane_index() % 4 * 2 + 1) << 16;
}

using emulated::Place;

/// Each of the four products gets eight lines of its own.
template <bool RowMajorRight>
void mma_8x8x4(float* sums, uint2 left, uint2 right) {
  static constexpr auto first = [](int lane) { return lane / 4 % 4 * 8; };
  static constexpr auto high = [](int lane) { return lane < 16 ? 0 : 4; };
  constexpr auto by_lane = [](int lane, int i) {
    return Place{first(lane) + lane % 4 + high(lane), i};
  };
  constexpr auto by_element = [](int lane, int i) {
    return Place{first(lane) + i + high(lane), lane % 4};
  };
  constexpr auto sum = [](int lane, int i) {
    return Place{first(lane) + (lane & 1) + (i & 2) + high(lane),
                 first(lane) + (i & 4) + (lane & 2) + (i & 1)};
  };
  static constexpr emulated::Instruction instruction{
      32, 4, {4, by_lane}, {4, RowMajorRight ? +by_element : +by_lane}, {8, sum}};
  emulated::multiply(instruction, emulated::Number::fp16, &left, &right, sums);
}

/// Of 16 x 8, with `Packed` elements to a register.
template <int Depth, int Packed>
inline constexpr emulated::Instruction m16n8{
    32,
    Depth,
    {Depth / 2,
     [](int lane, int i) {
       return Place{lane / 4 + i / Packed % 2 * 8,
                    lane % 4 * Packed + i % Packed + i / (2 * Packed) * 4 * Packed};
     }},
    {Depth / 4,
     [](int lane, int i) {
       return Place{lane / 4, lane % 4 * Packed + i % Packed + i / Packed * 4 * Packed};
     }},
    {4, [](int lane, int i) { return Place{lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }}};

inline void mma_16x8x8(float* sums, uint2 left, u32 right) {
  emulated::multiply(m16n8<8, 2>, emulated::Number::fp16, &left, &right, sums);
}

template <class Element, class Sum>
void mma_16x8(Sum* sums, uint4 left, uint2 right) {
  using enum emulated::Number;
  emulated::Number number = is_same<Element, device::fp16> ? fp16 : bf16;
  if (is_same<Element, fp32>) number = tf32;
  if (is_same<Element, device::int8>) number = int8;
  if (is_same<Element, fp8_e4m3>) number = e4m3;
  if (is_same<Element, fp8_e5m2>) number = e5m2;
  emulated::multiply(m16n8<32 / sizeof(Element), 4 / sizeof(Element)>, number, &left, &right, sums);
}

}  // namespace attnjit::device
