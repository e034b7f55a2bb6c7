// Takes the place of the header of this name in templates/.
#pragma once

#include "arch/nvidia/conversions.hpp"
#include "lanes.hpp"

namespace attnjit::device {

using emulated::lane_index;
using emulated::shuffle;
using emulated::thread_index;
using emulated::warp_lanes;

inline int cta_index() { return emulated::block_index(); }
inline int cta_count() { return emulated::block_count(); }

inline void sync_cta() { emulated::sync_block(); }
inline void sync_warp() { emulated::gather(0); }
inline bool any_lane(bool vote) { return emulated::ballot(vote) != 0; }
inline u32 ballot(bool vote) { return static_cast<u32>(emulated::ballot(vote)); }
inline int count_lanes(bool vote) { return __builtin_popcountll(emulated::ballot(vote)); }
inline int first_lane(bool vote) {
  return __builtin_ffsll(static_cast<i64>(emulated::ballot(vote))) - 1;
}

template <class T>
T exchange(T value, int bits) {
  return shuffle(value, lane_index() ^ bits);
}

template <class T>
T uniform(T value) {
  return shuffle(value, 0);
}

inline int warp_index() { return uniform(thread_index() / warp_lanes); }

inline u32 atomic_increment(u32* counter) { return atomicAdd(counter, 1); }
inline void atomic_max(u32* word, u32 value) { *word = *word < value ? value : *word; }
inline void atomic_max(float* top, float value) { *top = *top < value ? value : *top; }
inline void atomic_add(float* sum, float value) { *sum += value; }
template <int Count>
void atomic_add(float* sums, const float* x) {
  for (int i = 0; i < Count; ++i) sums[i] += x[i];
}

inline u64 steady_clock() { return emulated::ticks(); }
inline int multiprocessor_id() { return emulated::multiprocessor(); }

// Kernels run one after another, and there is no cache.
inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}
inline void touch(const int* word) { [[maybe_unused]] const volatile int value = *word; }

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulated::shared_memory());
}

inline u32 shared_address(const void* pointer) {
  return static_cast<u32>(static_cast<const char*>(pointer) - &shared_memory<char>());
}

}  // namespace attnjit::device
