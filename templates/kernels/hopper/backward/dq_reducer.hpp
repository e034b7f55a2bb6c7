// Adds each step's partial dQ to the accumulator in the workspace. Where shared memory has room
// (`Traits::stages_dq`), the consumers stage it there for a reducer warp, which hands it to TMA.
// Otherwise they add it themselves, with atomics. A reducer warp also does what would hold the
// consumers up for longest: it waits until an addition has landed, and then raises the semaphore.
#pragma once

#include "arch/sm90/reduce.hpp"
#include "arch/sm90/shared_moves.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

/// Takes a consumer warp's partial dQ out of its registers: await(), then writes, then publish().
/// `step` counts from the kernel's start.
template <class Traits>
class DqWriter {
  using Shared = BackwardStorage<Traits>;

 public:
  ATTNJIT_INLINE DqWriter(const BackwardParams& params, Shared& storage, u32 step)
      : params_(params), storage_(storage), step_(step) {}

  ATTNJIT_INLINE void await() const {
    if constexpr (Traits::stages_dq) {
      storage_.dq_free.wait(~step_ % 2);
    } else if (params_.deterministic) {
      wait_for_count(destination().semaphore, destination().rank);
    }
  }

  template <class Layout>
  ATTNJIT_INLINE void write(const Fragment<Layout>& d_q) const {
    using Places = DqAccumPlaces<Traits>;
    const int warp = thread_index() / warp_lanes;
    put(d_q, Places::first(warp, lane_index()), [&](int i) { return Places::has(warp, i); });
  }

  /// This form takes 64 columns of a transposed dQ.
  template <class Layout>
  ATTNJIT_INLINE void write_chunk(const Fragment<Layout>& d_q, int chunk) const {
    const int stretch = chunk * warpgroup_warps + thread_index() / warp_lanes % warpgroup_warps;
    put(d_q, transposed_dq_place<Traits>(stretch, lane_index()), [](int) { return true; });
  }

  ATTNJIT_INLINE void publish() const {
    sync_warp();
    if (lane_index() == 0) storage_.dq_written[stage()].arrive();
  }

 private:
  template <class Layout, class HasPlace>
  ATTNJIT_INLINE void put(const Fragment<Layout>& d_q, int first, HasPlace has_place) const {
    float* own = (Traits::stages_dq ? storage_.staged_dq : destination().dq_accum) + first;
    ATTNJIT_UNROLL
    for (int i = 0; i < Fragment<Layout>::size; i += 4) {
      if (!has_place(i)) break;
      const float* four = d_q.values + i;
      const int place = i * warp_lanes;
      if constexpr (Traits::stages_dq) {
        *reinterpret_cast<float4*>(own + place) = {four[0], four[1], four[2], four[3]};
      } else {
        atomic_add<4>(own + place, four);
      }
    }
  }

  ATTNJIT_INLINE u32 stage() const { return step_ % Shared::destination_stages; }
  ATTNJIT_INLINE const Destination& destination() const { return storage_.destinations[stage()]; }

  const BackwardParams& params_;
  Shared& storage_;
  u32 step_;
};

/// Runs on the first lane of a reducer warp. Two of them take the steps in turn. The first partial
/// dQ to reach a record is stored and not added, so nothing has to clear the accumulator.
template <class Traits>
class DqReducer {
  static_assert(reducer_warps == 2);
  /// In a deterministic call, a record's semaphore counts the partial dQs that it has. In other
  /// calls it goes from 0 through these two values.
  static constexpr u32 first_claimed = 1;
  static constexpr u32 first_stored = 2;

 public:
  ATTNJIT_INLINE DqReducer(const BackwardParams& params, BackwardStorage<Traits>& storage)
      : params_(params), storage_(storage) {}

  ATTNJIT_INLINE void run(int reducer) {
    auto destinations = storage_.destination_ring(reducer);
    ATTNJIT_NO_UNROLL
    for (;; destinations.advance()) {
      const Destination destination = destinations.wait();
      if (destination.dq_accum == nullptr) return;
      const bool may_add = Traits::stages_dq && await_semaphore(destination);
      storage_.dq_written[destinations.stage()].wait(destinations.lap());
      destinations.pop();
      if constexpr (Traits::stages_dq) {
        send(destination, !may_add && claim_or_await_first(destination));
      } else if (params_.deterministic) {
        count_up(destination.semaphore);
      }
    }
  }

 private:
  /// Returns whether the record already has its first partial dQ, and is ready for this one.
  ATTNJIT_INLINE bool await_semaphore(const Destination& destination) const {
    if (!params_.deterministic) return read_count(destination.semaphore) == first_stored;
    wait_for_count(destination.semaphore, destination.rank);
    return destination.rank > 0;
  }

  /// Other CTAs wait for the first partial dQ, so only one that is already staged may claim to be
  /// it. Returns whether this one did.
  ATTNJIT_INLINE bool claim_or_await_first(const Destination& destination) const {
    if (params_.deterministic || raise_count(destination.semaphore, first_claimed) == 0)
      return true;
    wait_for_count(destination.semaphore, first_stored);
    return false;
  }

  ATTNJIT_INLINE void send(const Destination& destination, bool first) {
    fence_async_proxy();
    if (first) {
      tma_store(destination.dq_accum, storage_.staged_dq, sizeof storage_.staged_dq);
    } else {
      tma_reduce_add(destination.dq_accum, storage_.staged_dq, sizeof storage_.staged_dq);
    }
    wait_until_read();
    storage_.dq_free.arrive();
    wait_until_written();
    if (first || params_.deterministic) count_up(destination.semaphore);
  }

  const BackwardParams& params_;
  BackwardStorage<Traits>& storage_;
};

}  // namespace attnjit::device::hopper
