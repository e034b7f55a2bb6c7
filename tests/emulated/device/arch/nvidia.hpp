// Takes the place of the header of this name in templates/, for warps of any width.
#pragma once

#include "arch/conversions.hpp"
#include "emulated.hpp"

namespace attnjit::device {

inline constexpr int warp_lanes = EMULATED_WARP_LANES;

using emulated::block_count;
using emulated::block_index;
using emulated::sync_block;
using emulated::thread_index;

inline int lane_index() { return thread_index() % warp_lanes; }
inline void sync_warp() { emulated::gather(0); }

/// A bit for each lane.
inline u64 ballot(bool vote) {
  const emulated::Word* votes = emulated::gather(vote ? 1 : 0);
  u64 bits = 0;
  for (int lane = 0; lane < warp_lanes; ++lane) bits |= votes[lane] << lane;
  return bits;
}

inline bool any_lane(bool vote) { return ballot(vote) != 0; }

/// As in the instruction, only the low bits of `lane` count.
template <class T>
T shuffle(T value, int lane) {
  static_assert(sizeof(T) <= sizeof(emulated::Word));
  emulated::Word word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  __builtin_memcpy(&value, emulated::gather(word) + (lane & (warp_lanes - 1)), sizeof value);
  return value;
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

inline void atomic_max(u32* word, u32 value) { *word = *word < value ? value : *word; }

// Kernels run one after another, and there is no cache.
inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}

template <class T>
T& shared_memory() {
  return *static_cast<T*>(emulated::shared_memory());
}

}  // namespace attnjit::device
