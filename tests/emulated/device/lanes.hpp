// What the lanes of a warp do together, on either vendor's GPU.
#pragma once

#include "emulated.hpp"

namespace emulated {

#ifdef __GFX9__
inline constexpr int warp_lanes = 64;
#else
inline constexpr int warp_lanes = 32;
#endif

inline int lane_index() { return thread_index() % warp_lanes; }

/// A bit for each lane.
inline Word ballot(bool vote) {
  const Word* votes = gather(vote ? 1 : 0);
  Word bits = 0;
  for (int lane = 0; lane < warp_lanes; ++lane) bits |= votes[lane] << lane;
  return bits;
}

/// Only the low bits of `lane` count.
template <class T>
T shuffle(T value, int lane) {
  static_assert(sizeof(T) <= sizeof(Word));
  Word word = 0;
  __builtin_memcpy(&word, &value, sizeof value);
  __builtin_memcpy(&value, gather(word) + (lane & (warp_lanes - 1)), sizeof value);
  return value;
}

}  // namespace emulated
