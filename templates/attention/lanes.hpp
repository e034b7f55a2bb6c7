#pragma once

namespace attnjit::device {

/// Lanes that work something out together, and all get the same answers.
template <class L>
concept LaneGroup = requires(int x, bool vote) {
  x = L::width + L::index();
  x = L::running_sum(x);  // Over this lane and those before it.
  x = L::sum(x);
  x = L::from_lane(x, x);
  x = L::count(vote);
  x = L::first(vote);  // -1 if no lane votes.
};

}  // namespace attnjit::device
