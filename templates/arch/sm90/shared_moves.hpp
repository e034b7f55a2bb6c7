// Moves between registers and shared memory, by address and 16 bytes a lane.
#pragma once

#include "arch/nvidia/mma.hpp"

namespace attnjit::device {

ATTNJIT_INLINE uint4 load_piece(u32 address) {
  uint4 x;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"(address)
               : "memory");
  return x;
}

ATTNJIT_INLINE uint2 load_half_piece(u32 address) {
  uint2 x;
  asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(x.x), "=r"(x.y) : "r"(address) : "memory");
  return x;
}

ATTNJIT_INLINE u32 load_word(u32 address) {
  u32 x = 0;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(x) : "r"(address) : "memory");
  return x;
}

ATTNJIT_INLINE void store_piece(u32 address, const uint4& x) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(x.x), "r"(x.y),
               "r"(x.z), "r"(x.w)
               : "memory");
}

/// For global memory that is not read again soon, and so should leave the L2 cache first.
ATTNJIT_INLINE void stream_piece(void* to, const uint4& x) {
  asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(x.x), "r"(x.y),
               "r"(x.z), "r"(x.w)
               : "memory");
}

/// Starts to copy 16 bytes or 4 from global memory, or to write zeros without reading any.
template <int Bytes = 16>
ATTNJIT_INLINE void gather_piece(u32 address, u64 from, bool reads) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(reads ? 16 : 0)
                 : "memory");
  } else {
    static_assert(Bytes == 4);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                 "r"(reads ? 4 : 0)
                 : "memory");
  }
}

ATTNJIT_INLINE void store_word(u32 address, u32 x) {
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(x) : "memory");
}

/// Into the L2 cache.
ATTNJIT_INLINE void prefetch_sector(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

ATTNJIT_INLINE void clear_byte(u32 address) {
  asm volatile("st.shared.u8 [%0], 0;" ::"r"(address) : "memory");
}

/// The inverse of load_matrices<false>().
ATTNJIT_INLINE void store_matrices(u32 row, const uint4& m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
               : "memory");
}

/// The inverse of load_matrices<true>().
ATTNJIT_INLINE void store_transposed_matrices(u32 row, const uint4& m) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(m.x), "r"(m.y), "r"(m.z), "r"(m.w)
               : "memory");
}

}  // namespace attnjit::device
