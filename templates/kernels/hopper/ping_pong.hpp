// Ping-pong scheduling: the consumer warpgroups start their products in a fixed order, so that one
// warpgroup's softmax runs under another's products.
#pragma once

#include "kernels/hopper/named_barriers.hpp"

namespace attnjit::device::hopper {

/// Without `Traits::ping_pong` it does nothing, and the warpgroups run free. Where two warpgroups
/// lack the registers to hold their barriers' numbers, they take `Constant` ones behind a branch.
template <class Traits, bool Constant = false>
class PingPong {
  static constexpr int threads = 2 * warpgroup_threads;

 public:
  /// The last warpgroup lets the first begin.
  ATTNJIT_INLINE explicit PingPong(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == Traits::warpgroups - 1) pass();
  }

  /// Waits until the warpgroup before this one has passed the tensor cores on.
  ATTNJIT_INLINE void wait() const {
    at_barrier_of(warpgroup_, [](int barrier) { sync_named<threads>(barrier); });
  }

  ATTNJIT_INLINE void pass() const {
    const int next = warpgroup_ + 1 == Traits::warpgroups ? 0 : warpgroup_ + 1;
    at_barrier_of(next, [](int barrier) { arrive_named<threads>(barrier); });
  }

 private:
  template <class Use>
  ATTNJIT_INLINE static void at_barrier_of(int warpgroup, Use use) {
    if constexpr (!Traits::ping_pong) return;
    if constexpr (!Constant) {
      use(first_ping_pong_barrier + warpgroup);
    } else if (warpgroup == 0) {
      use(first_ping_pong_barrier);
    } else {
      use(first_ping_pong_barrier + 1);
    }
  }

  int warpgroup_;
};

}  // namespace attnjit::device::hopper
