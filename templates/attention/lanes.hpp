// What the schedules need of a warp. On the host, the tests give them a single lane.
#pragma once

namespace attnjit::device {

/// Lanes that work something out together, and all get the same answers.
template <class L>
concept LaneGroup = requires(int x, bool vote) {
  x = L::width + L::index();
  x = L::running_sum(x);  // The sum over this lane and those before it.
  x = L::sum(x);
  x = L::from_lane(x, x);
  x = L::uniform(x);  // Tells the compiler that all lanes hold the same value.
  x = L::count(vote);
  L::votes(vote);      // A bit for each lane.
  x = L::first(vote);  // The first lane that votes; -1 if none does.
};

}  // namespace attnjit::device
