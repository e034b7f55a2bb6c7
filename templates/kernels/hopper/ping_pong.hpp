// Ping-pong scheduling: the consumer warpgroups start their products in a fixed order, so that one
// warpgroup's softmax runs under another's products.
#pragma once

#include "kernels/hopper/named_barriers.hpp"

namespace attnjit::device::hopper {

/// Without `Traits::ping_pong` it does nothing, and the warpgroups run free.
template <class Traits>
class PingPong {
  static constexpr int threads = 2 * warpgroup_threads;

 public:
  /// The last warpgroup lets the first begin.
  ATTNJIT_INLINE explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == Traits::warpgroups - 1) pass();
  }

  /// Waits until the warpgroup before this one has passed the tensor cores on.
  ATTNJIT_INLINE void wait() const {
    if constexpr (Traits::ping_pong) sync_named<threads>(first_ping_pong_barrier + warpgroup_);
  }

  ATTNJIT_INLINE void pass() const {
    const int next = warpgroup_ + 1 == Traits::warpgroups ? 0 : warpgroup_ + 1;
    if constexpr (Traits::ping_pong) arrive_named<threads>(first_ping_pong_barrier + next);
  }

 private:
  int warpgroup_;
};

}  // namespace attnjit::device::hopper
