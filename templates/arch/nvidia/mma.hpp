// NVIDIA's matrix instructions for one warp, and the moves that feed them. Each product adds to
// `sums`. Addresses of 32 bits are in shared memory.
#pragma once

#include "arch/nvidia/gpu.hpp"

namespace attnjit::device {

/// Starts to copy 16 bytes, or to write zeros without reading any. From sm_80.
ATTNJIT_INLINE void copy_async(u32 to, const void* from, bool reads) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(reads ? 16 : 0));
}

/// Waits for all the copies that this thread has started.
ATTNJIT_INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Loads four matrices of 8 x 8 pairs of bytes, whose rows the lanes point to in turn. A lane
/// holds two neighbours of each: in a row, or if `Transposed` in a column.
template <bool Transposed>
ATTNJIT_INLINE uint4 load_matrices(u32 row) {
  uint4 m;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
  }
  return m;
}

/// Transposes one such matrix among the lanes. From sm_75.
ATTNJIT_INLINE u32 transpose_matrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// Four products of 8 x 8 x 4 in fp16, each on eight lanes.
template <bool RowMajorRight>
ATTNJIT_INLINE void mma_8x8x4(float* sums, uint2 left, uint2 right) {
#define ATTNJIT_MMA(layout)                                                                 \
  asm volatile("mma.sync.aligned.m8n8k4.row." layout                                        \
               ".f32.f16.f16.f32 "                                                          \
               "{%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}, "                   \
               "{%0, %1, %2, %3, %4, %5, %6, %7};"                                          \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), \
                 "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])                                \
               : "r"(left.x), "r"(left.y), "r"(right.x), "r"(right.y))
  if constexpr (RowMajorRight) ATTNJIT_MMA("row");
  if constexpr (!RowMajorRight) ATTNJIT_MMA("col");
#undef ATTNJIT_MMA
}

/// Multiplies in fp16. It exists from sm_75.
ATTNJIT_INLINE void mma_16x8x8(float* sums, uint2 left, u32 right) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left.x), "r"(left.y), "r"(right));
}

/// Sums over 32 bytes of terms. It exists from sm_80, and for FP8 from sm_89. Of an fp32 number
/// it reads only the upper 19 bits, which are TF32.
template <class Element, class Sum>
ATTNJIT_INLINE void mma_16x8(Sum* sums, uint4 left, uint2 right) {
#define ATTNJIT_MMA(Type, depth, types, sum)                                      \
  if constexpr (is_same<Element, Type>)                                           \
  asm volatile("mma.sync.aligned.m16n8" depth ".row.col." types                   \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])           \
               : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y))
  ATTNJIT_MMA(fp32, "k8", "f32.tf32.tf32.f32", "+f");
  ATTNJIT_MMA(fp16, "k16", "f32.f16.f16.f32", "+f");
  ATTNJIT_MMA(bf16, "k16", "f32.bf16.bf16.f32", "+f");
  ATTNJIT_MMA(fp8_e4m3, "k32", "f32.e4m3.e4m3.f32", "+f");
  ATTNJIT_MMA(fp8_e5m2, "k32", "f32.e5m2.e5m2.f32", "+f");
  ATTNJIT_MMA(int8, "k32", "s32.s8.s8.s32", "+r");
#undef ATTNJIT_MMA
}

}  // namespace attnjit::device
