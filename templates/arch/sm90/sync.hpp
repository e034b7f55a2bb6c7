// Hopper's barriers and register budgets.
#pragma once

#include "arch/nvidia/gpu.hpp"

namespace attnjit::device {

inline constexpr int warpgroup_warps = 4;
inline constexpr int warpgroup_threads = warpgroup_warps * warp_lanes;

/// An mbarrier in shared memory. A phase ends once it has all its arrivals and expected bytes.
class Barrier {
 public:
  ATTNJIT_INLINE u32 address() const { return shared_address(&state_); }

  ATTNJIT_INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  ATTNJIT_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  ATTNJIT_INLINE void arrive(int times) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(times)
                 : "memory");
  }

  ATTNJIT_INLINE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Arrives once this thread's copies by gather_piece() have landed.
  ATTNJIT_INLINE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  /// Waits for the end of the phase with this parity.
  ATTNJIT_INLINE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

 private:
  u64 state_;
};

ATTNJIT_INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Orders this thread's accesses to shared memory before those of TMA and wgmma.
ATTNJIT_INLINE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Named barriers; sync_cta() uses number 0.
template <int Threads>
ATTNJIT_INLINE void sync_named(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

/// A barrier that also tells whether any of the threads voted.
template <int Threads>
ATTNJIT_INLINE bool any_named(int barrier, bool vote) {
  u32 any = 0;
  asm volatile(
      "{ .reg .pred vote; setp.ne.u32 vote, %3, 0;\n"
      "bar.red.or.pred vote, %1, %2, vote; selp.u32 %0, 1, 0, vote; }"
      : "=r"(any)
      : "r"(barrier), "n"(Threads), "r"(vote ? 1 : 0)
      : "memory");
  return any != 0;
}

template <int Threads>
ATTNJIT_INLINE void arrive_named(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

template <int Registers>
ATTNJIT_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
ATTNJIT_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace attnjit::device
