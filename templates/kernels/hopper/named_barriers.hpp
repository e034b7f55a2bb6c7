// The numbers of the named barriers. Every warpgroup has one of each kind.
#pragma once

#include "arch/sm90/sync.hpp"

namespace attnjit::device::hopper {

inline constexpr int first_ping_pong_barrier = 1;
inline constexpr int first_warpgroup_barrier = 5;

ATTNJIT_INLINE void sync_warpgroup(int warp) {
  sync_named<warpgroup_threads>(first_warpgroup_barrier + warp / warpgroup_warps);
}

}  // namespace attnjit::device::hopper
