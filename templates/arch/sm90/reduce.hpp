// Adding to floats in global memory, and the counters that put such additions in order.
#pragma once

#include "arch/sm90/sync.hpp"

namespace attnjit::device {

/// Has TMA add floats from shared memory.
ATTNJIT_INLINE void tma_reduce_add(float* sums, const void* shared, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(sums),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

ATTNJIT_INLINE void tma_store(float* sums, const void* shared, int bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(sums),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

/// These two wait until the TMA stores that this thread started have read, or have written.
ATTNJIT_INLINE void wait_until_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
ATTNJIT_INLINE void wait_until_written() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

ATTNJIT_INLINE u32 read_count(const u32* counter) {
  u32 count = 0;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
  return count;
}

/// The loop is in the assembly, where it does not stop products from overlapping.
ATTNJIT_INLINE void wait_for_count(const u32* counter, u32 least) {
  asm volatile(
      "{ .reg .pred early; .reg .u32 count;\n"
      "retry: ld.acquire.gpu.global.u32 count, [%0];\n"
      "setp.lt.u32 early, count, %1; @early bra retry; }" ::"l"(counter),
      "r"(least)
      : "memory");
}

/// Raises the counter to at least `least`, and returns what it was before.
ATTNJIT_INLINE u32 raise_count(u32* counter, u32 least) {
  u32 before = 0;
  asm volatile("atom.acquire.gpu.global.max.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(least)
               : "memory");
  return before;
}

ATTNJIT_INLINE void count_up(u32* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

}  // namespace attnjit::device
