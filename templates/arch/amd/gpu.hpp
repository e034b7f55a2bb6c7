// Instructions that every AMD target has, under the names that arch/nvidia/gpu.hpp explains.
#pragma once

#include "arch/amd/conversions.hpp"

namespace attnjit::device {

#ifdef __GFX9__
inline constexpr int warp_lanes = 64;
ATTNJIT_INLINE u64 ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
#else
inline constexpr int warp_lanes = 32;
ATTNJIT_INLINE u64 ballot(bool vote) { return __builtin_amdgcn_ballot_w32(vote); }
#endif

ATTNJIT_INLINE int thread_index() { return static_cast<int>(__builtin_amdgcn_workitem_id_x()); }
ATTNJIT_INLINE int cta_index() { return static_cast<int>(__builtin_amdgcn_workgroup_id_x()); }
ATTNJIT_INLINE int lane_index() { return thread_index() % warp_lanes; }
ATTNJIT_INLINE int cta_count() {
  return static_cast<int>(__builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x());
}

/// A barrier alone orders no access to memory.
ATTNJIT_INLINE void sync_cta() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

ATTNJIT_INLINE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

ATTNJIT_INLINE bool any_lane(bool vote) { return ballot(vote) != 0; }
ATTNJIT_INLINE int count_lanes(bool vote) { return __builtin_popcountll(ballot(vote)); }
ATTNJIT_INLINE int first_lane(bool vote) {
  return __builtin_ffsll(static_cast<i64>(ballot(vote))) - 1;
}

template <class T>
ATTNJIT_INLINE T shuffle(T value, int lane) {
  const int address = (lane & (warp_lanes - 1)) * 4;
  return __builtin_bit_cast(T,
                            __builtin_amdgcn_ds_bpermute(address, __builtin_bit_cast(int, value)));
}

template <class T>
ATTNJIT_INLINE T exchange(T value, int bits) {
  return shuffle(value, lane_index() ^ bits);
}

ATTNJIT_INLINE int uniform(int value) { return __builtin_amdgcn_readfirstlane(value); }
ATTNJIT_INLINE int warp_index() { return uniform(thread_index() / warp_lanes); }

ATTNJIT_INLINE u32 atomic_increment(u32* counter) {  // NOLINT(readability-non-const-parameter)
  return __hip_atomic_fetch_add(counter, 1U, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <class Word>
ATTNJIT_INLINE void atomic_max(Word* word, auto value) {
  __hip_atomic_fetch_max(word, static_cast<Word>(value), __ATOMIC_RELAXED,
                         __HIP_MEMORY_SCOPE_AGENT);
}

ATTNJIT_INLINE void atomic_add(float* sum,
                               float value) {  // NOLINT(readability-non-const-parameter)
  __hip_atomic_fetch_add(sum, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

template <int Count>
ATTNJIT_INLINE void atomic_add(float* sums, const float* x) {
  ATTNJIT_UNROLL
  for (int i = 0; i < Count; ++i) atomic_add(sums + i, x[i]);
}

/// This clock ticks at the device's wall clock rate.
ATTNJIT_INLINE u64 steady_clock() {
#if defined(__GFX9__) || defined(__GFX10__)
  return __builtin_amdgcn_s_memrealtime();
#else
  constexpr int get_real_time = 0x83;
  return __builtin_amdgcn_s_sendmsg_rtnl(get_real_time);
#endif
}

template <int Number>
ATTNJIT_INLINE u32 hardware_register() {
  constexpr int all_bits = 31 << 11;
  return __builtin_amdgcn_s_getreg(all_bits | Number);
}

/// The fields of HW_ID that name the engine, the array and the CU or WGP; from CDNA 3 on, the die
/// too.
ATTNJIT_INLINE int multiprocessor_id() {
#if defined(__gfx942__) || defined(__gfx950__)
  const u32 die = hardware_register<20>() & 0xf;
  return static_cast<int>(die << 16 | (hardware_register<4>() & 0xff00));
#elif defined(__GFX9__)
  return static_cast<int>(hardware_register<4>() & 0xff00);
#else
  return static_cast<int>(hardware_register<23>() & 0x1d3c00);
#endif
}

// AMD has no programmatic dependent launch.
ATTNJIT_INLINE void wait_for_previous_kernel() {}
ATTNJIT_INLINE void let_next_kernel_start() {}

extern "C" __shared__ Words<4> attnjit_shared_memory[];

template <class T>
ATTNJIT_INLINE T& shared_memory() {
  return *reinterpret_cast<T*>(attnjit_shared_memory);
}

}  // namespace attnjit::device
