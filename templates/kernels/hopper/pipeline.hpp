// A pipeline between warps: a ring of shared-memory slots, each with a full and an empty mbarrier.
#pragma once

#include "arch/sm90/sync.hpp"

namespace attnjit::device::hopper {

template <int Stages>
struct RingBarriers {
  Barrier full[Stages];
  Barrier empty[Stages];

  ATTNJIT_INLINE void init(int writers, int readers) {
    ATTNJIT_UNROLL
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].init(writers);
      empty[stage].init(readers);
    }
  }
};

/// One writer's or reader's position in a ring.
template <class Slot, int Stages>
class Cursor {
 public:
  ATTNJIT_INLINE Cursor(Slot (&slots)[Stages], RingBarriers<Stages>& barriers, u32 position = 0)
      : slots_(slots), barriers_(barriers), position_(position) {}

  /// A writer waits for a free slot, and calls write(slot, barrier). That must lead to one arrival
  /// on the barrier when the slot is ready.
  template <class Write>
  ATTNJIT_INLINE void push(Write write) {
    write(wait_for_room(), barriers_.full[stage()]);
    advance();
  }

  /// A writing warp may take the two halves of push() apart.
  ATTNJIT_INLINE Slot& wait_for_room() {
    barriers_.empty[stage()].wait(lap() ^ 1);
    return front();
  }

  ATTNJIT_INLINE void publish() {
    if (lane_index() == 0) barriers_.full[stage()].arrive();
    advance();
  }

  /// A reader waits until the front slot is ready.
  ATTNJIT_INLINE Slot& wait() {
    barriers_.full[stage()].wait(lap());
    return front();
  }

  ATTNJIT_INLINE Slot& front() { return slots_[stage()]; }
  ATTNJIT_INLINE u32 position() const { return position_; }
  ATTNJIT_INLINE u32 stage() const { return position_ % Stages; }

  /// A reading warp frees the front slot, once all its lanes are done with it.
  ATTNJIT_INLINE void pop() {
    if (lane_index() == 0) barriers_.empty[stage()].arrive();
    advance();
  }

  /// This form counts for several warps.
  ATTNJIT_INLINE void pop(int warps) {
    if (lane_index() == 0) barriers_.empty[stage()].arrive(warps);
    advance();
  }

  /// A warp gives up its share of the front slot, and stays where it is.
  ATTNJIT_INLINE void release() {
    if (lane_index() == 0) barriers_.empty[stage()].arrive();
  }

  /// Leaves the front slot to be popped by others, or by another cursor. Only a power of two of
  /// stages can let the position run on until it wraps around.
  ATTNJIT_INLINE void advance() {
    if (++position_ == 2U * Stages && (Stages & (Stages - 1)) != 0) position_ = 0;
  }

  /// The parity of the barriers' phase at this position.
  ATTNJIT_INLINE u32 lap() const { return position_ / Stages % 2; }

 private:
  Slot (&slots_)[Stages];
  RingBarriers<Stages>& barriers_;
  u32 position_;
};

}  // namespace attnjit::device::hopper
