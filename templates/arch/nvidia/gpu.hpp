// Instructions that every NVIDIA target has.
#pragma once

#include "arch/nvidia/conversions.hpp"

namespace attnjit::device {

inline constexpr int warp_lanes = 32;

ATTNJIT_INLINE int thread_index() { return static_cast<int>(threadIdx.x); }
ATTNJIT_INLINE int cta_index() { return static_cast<int>(blockIdx.x); }
ATTNJIT_INLINE int cta_count() { return static_cast<int>(gridDim.x); }
ATTNJIT_INLINE int lane_index() { return static_cast<int>(threadIdx.x % warp_lanes); }

ATTNJIT_INLINE void sync_cta() { __syncthreads(); }
ATTNJIT_INLINE void sync_warp() { __syncwarp(); }
ATTNJIT_INLINE bool any_lane(bool vote) { return __any_sync(~0U, vote) != 0; }
ATTNJIT_INLINE u32 ballot(bool vote) { return __ballot_sync(~0U, vote); }
ATTNJIT_INLINE int count_lanes(bool vote) { return __popc(ballot(vote)); }

/// The first lane that votes; -1 if none does.
ATTNJIT_INLINE int first_lane(bool vote) { return __ffs(static_cast<int>(ballot(vote))) - 1; }

/// The value of the given lane, of whose index only the low bits count.
template <class T>
ATTNJIT_INLINE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}

/// The value of the lane whose index differs from this one's in the given bits.
template <class T>
ATTNJIT_INLINE T exchange(T value, int bits) {
  return __shfl_xor_sync(~0U, value, bits);
}

/// Tells the compiler that all lanes hold this value, which keeps what follows from it in the
/// warp's scalar registers.
template <class T>
ATTNJIT_INLINE T uniform(T value) {
  return shuffle(value, 0);
}

ATTNJIT_INLINE int warp_index() { return uniform(static_cast<int>(threadIdx.x / warp_lanes)); }

ATTNJIT_INLINE u32 atomic_increment(u32* counter) { return atomicAdd(counter, 1); }
ATTNJIT_INLINE void atomic_max(u32* word, u32 value) { atomicMax(word, value); }
ATTNJIT_INLINE void atomic_add(float* sum, float value) { atomicAdd(sum, value); }

/// Adds to 1, 2 or 4 neighbours, which must be aligned together.
template <int Count>
ATTNJIT_INLINE void atomic_add(float* sums, const float* x) {
  ATTNJIT_UNROLL
  for (int i = 0; i < Count; ++i) atomic_add(sums + i, x[i]);
}

#if __CUDA_ARCH__ >= 900
template <>
ATTNJIT_INLINE void atomic_add<2>(float* sums, const float* x) {
  asm volatile("red.relaxed.gpu.global.add.v2.f32 [%0], {%1, %2};" ::"l"(sums), "f"(x[0]),
               "f"(x[1]));
}

template <>
ATTNJIT_INLINE void atomic_add<4>(float* sums, const float* x) {
  asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(sums), "f"(x[0]),
               "f"(x[1]), "f"(x[2]), "f"(x[3]));
}
#endif

/// Floats are ordered as signed integers if positive, and against unsigned ones if negative.
ATTNJIT_INLINE void atomic_max(float* top, float value) {
  const int bits = __builtin_bit_cast(int, value);
  if (bits >= 0) {
    atomicMax(reinterpret_cast<int*>(top), bits);
  } else {
    atomicMin(reinterpret_cast<u32*>(top), static_cast<u32>(bits));
  }
}

/// All SMs share this clock. It counts nanoseconds, in steps of 32 on Hopper and of about a
/// thousand before.
ATTNJIT_INLINE u64 steady_clock() {
  u64 ticks = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ticks)::"memory");
  return ticks;
}

ATTNJIT_INLINE int multiprocessor_id() {
  int id = 0;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

/// Programmatic dependent launch lets a kernel start while the one before it on the stream ends.
/// Until this returns, it may only prefetch global memory.
ATTNJIT_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

ATTNJIT_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Loads a word only to have it in the L1 cache, which a prefetch instruction does not achieve.
ATTNJIT_INLINE void touch(const int* word) {
  int value = 0;
  asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(value) : "l"(word));
  if (value == 1 << 31) asm volatile("nanosleep.u32 0;");  // The assembler drops an unused load.
}

/// The launch's dynamic shared memory.
template <class T>
ATTNJIT_INLINE T& shared_memory() {
  extern __shared__ __align__(1024) u8 bytes[];
  return *reinterpret_cast<T*>(bytes);
}

ATTNJIT_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

}  // namespace attnjit::device
