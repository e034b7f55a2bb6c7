#include "harness/race.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace attnjit::harness {
namespace {

std::vector<double> sorted_speedups(const Laps& baseline, const Laps& laps) {
  std::vector<double> speedups(laps.size());
  std::ranges::transform(baseline, laps, speedups.begin(), std::divides());
  std::ranges::sort(speedups);
  return speedups;
}

}  // namespace

RepeatedCall::RepeatedCall(const Stream& stream, const std::function<void()>& call)
    : stream_(stream),
      calls_(static_cast<int>(std::clamp(3e-3 / stream.time(call), 1.0, 64.0))),
      graph_(stream, [&] {
        for (int i = 0; i < calls_; ++i) call();
      }) {}

double RepeatedCall::seconds_each() const {
  return stream_.time([&] { replay(); }) / calls_;
}

std::vector<Laps> race(std::span<const RepeatedCall> entrants, int rounds) {
  constexpr int warm_up_rounds = 2;
  std::vector<std::size_t> order(entrants.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 generator(rounds);
  std::vector<Laps> laps(entrants.size());
  for (int round = -warm_up_rounds; round < rounds; ++round) {
    std::ranges::shuffle(order, generator);
    for (const std::size_t index : order) {
      const double seconds = entrants[index].seconds_each();
      if (round >= 0) laps[index].push_back(seconds);
    }
  }
  return laps;
}

double median_of(Laps laps) {
  std::ranges::sort(laps);
  return laps[laps.size() / 2];
}

double speedup_over(const Laps& baseline, const Laps& laps) {
  return median_of(sorted_speedups(baseline, laps));
}

std::optional<std::size_t> clear_winner(std::span<const Laps> entrants) {
  constexpr double least_in_most_rounds = 1.01;
  double best = 1.02;
  std::optional<std::size_t> winner;
  for (std::size_t index = 1; index < entrants.size(); ++index) {
    const std::vector<double> speedups = sorted_speedups(entrants[0], entrants[index]);
    const double median = median_of(speedups);
    if (median <= best || speedups[speedups.size() / 4] <= least_in_most_rounds) continue;
    best = median;
    winner = index;
  }
  return winner;
}

}  // namespace attnjit::harness
