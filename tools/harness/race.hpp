// Times calls on the GPU, alone and against each other.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "harness/gpu.hpp"

namespace attnjit::harness {

/// A graph of a few milliseconds of one call, which keeps the host out of the figure.
class RepeatedCall {
 public:
  /// `call` queues its work on the stream, and has done so before: its kernels are loaded.
  RepeatedCall(const Stream& stream, const std::function<void()>& call);

  const Stream& stream() const { return stream_; }
  void replay() const { graph_.replay(stream_); }
  double seconds_each() const;

 private:
  Stream stream_;
  int calls_;
  Graph graph_;
};

/// One entrant's seconds in each round.
using Laps = std::vector<double>;

/// Each round has a new order, so that heat and a drifting clock favour nobody.
std::vector<Laps> race(std::span<const RepeatedCall> entrants, int rounds);

double median_of(Laps laps);

/// The median over the rounds of how many times faster `laps` was.
double speedup_over(const Laps& baseline, const Laps& laps);

/// The fastest of those that beat the first by more than noise, if any does.
std::optional<std::size_t> clear_winner(std::span<const Laps> entrants);

}  // namespace attnjit::harness
