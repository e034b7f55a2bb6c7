// Finds a unit of work among sequences of uneven size, with no plan made beforehand.
#pragma once

#include "attention/sequence.hpp"

namespace attnjit::device {

/// Lanes that run a schedule together, and all get the same answers.
template <class L>
concept LaneGroup = requires(int x, bool vote) {
  x = L::width + L::index();
  x = L::running_sum(x);  // Over this lane and those before it.
  x = L::from_lane(x, x);
  x = L::count(vote);
};

/// Each sequence has weigh(sequence) units, and the units are numbered through the batch. The lanes
/// weigh a sequence each.
template <class Traits, LaneGroup Lanes>
class Walk {
 public:
  struct Place {
    int sequence;  ///< -1 past the last unit.
    int unit;      ///< Within the sequence.
  };

  ATTNJIT_INLINE explicit Walk(const ForwardParams& params) : sequences_(params) {}

  ATTNJIT_INLINE Sequence sequence(int index) const { return sequences_[index]; }

  template <class Weigh>
  ATTNJIT_INLINE int total(Weigh weigh) const {
    if constexpr (Traits::device_lengths) {
      int sum = 0;
      ATTNJIT_NO_UNROLL
      for (int i = Lanes::index(); i < sequences_.count(); i += Lanes::width)
        sum += weigh(sequences_[i]);
      return Lanes::from_lane(Lanes::running_sum(sum), Lanes::width - 1);
    } else {
      return sequences_.count() * weigh(sequences_[0]);
    }
  }

  /// `unit` may not fall from one call to the next.
  template <class Weigh>
  ATTNJIT_INLINE Place find(int unit, Weigh weigh) {
    if constexpr (Traits::device_lengths) {
      ATTNJIT_NO_UNROLL
      while (unit >= Lanes::from_lane(end_, Lanes::width - 1)) {
        first_ += Lanes::width;
        if (first_ >= sequences_.count()) return {-1, 0};
        const int index = first_ + Lanes::index();
        weight_ = index < sequences_.count() ? weigh(sequences_[index]) : 0;
        end_ = Lanes::from_lane(end_, Lanes::width - 1) + Lanes::running_sum(weight_);
      }
      const int lane = Lanes::count(end_ <= unit);
      return {first_ + lane, unit - Lanes::from_lane(end_ - weight_, lane)};
    } else {
      const int weight = weigh(sequences_[0]);
      return {unit / weight < sequences_.count() ? unit / weight : -1, unit % weight};
    }
  }

 private:
  Sequences<Traits> sequences_;
  int first_ = -Lanes::width;  ///< The sequence of lane 0.
  int weight_ = 0;             ///< Of this lane's sequence,
  int end_ = 0;                ///< and where its units end.
};

}  // namespace attnjit::device
