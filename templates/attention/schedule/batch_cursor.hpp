// Finds a unit of work among sequences of uneven size, on the device and with no plan from the
// host.
#pragma once

#include "attention/lanes.hpp"
#include "attention/sequence.hpp"

namespace attnjit::device {

/// Each sequence has count_work(sequence) units, which are numbered through the batch. The lanes
/// count a sequence each.
template <class Traits, LaneGroup Lanes>
class BatchCursor {
 public:
  struct Place {
    Sequence sequence;
    int unit;  ///< Counted within the sequence; -1 past the end of the batch.
  };

  ATTNJIT_INLINE explicit BatchCursor(const ForwardParams& params) : sequences_(params) {}

  /// `unit` may not fall from one call to the next.
  template <class CountWork>
  ATTNJIT_INLINE Place find(int unit, CountWork count_work) {
    if constexpr (Traits::device_lengths) {
      ATTNJIT_NO_UNROLL
      while (unit >= Lanes::from_lane(end_, Lanes::width - 1)) {
        first_ += Lanes::width;
        if (first_ >= sequences_.count()) return {{}, -1};
        const int index = first_ + Lanes::index();
        own_units_ = index < sequences_.count() ? count_work(sequences_[index]) : 0;
        end_ = Lanes::from_lane(end_, Lanes::width - 1) + Lanes::running_sum(own_units_);
      }
      const int lane = Lanes::count(end_ <= unit);
      // Reading the sequence again is slower, but holds no registers in between.
      return {sequences_[first_ + lane], unit - Lanes::from_lane(end_ - own_units_, lane)};
    } else {
      const int each = count_work(sequences_[0]);
      const int index = unit / each;
      return {sequences_[index], index < sequences_.count() ? unit - index * each : -1};
    }
  }

 private:
  Sequences<Traits> sequences_;
  int first_ = -Lanes::width;  ///< The sequence of lane 0.
  int own_units_ = 0;
  int end_ = 0;  ///< The number of the first unit after this lane's sequence.
};

}  // namespace attnjit::device
