#include "harness/trace.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "backend/driver.hpp"

namespace attnjit::harness {
namespace {

double ticks_per_second() {
  const Device& device = driver().current_device();
  if (!device.target.is_amd()) return 1e9;
  int kilohertz = 0;
  ATTNJIT_GPU(attribute, &kilohertz, hip_wall_clock_rate, device.ordinal);
  return 1e3 * kilohertz;
}

/// A poisoned record has a block of -1.
bool is_written(const device::TileRecord& record) { return record.block >= 0; }

}  // namespace

double Timeline::seconds() const {
  return tiles.empty() ? 0 : std::ranges::max(tiles, {}, &TileSpan::stop).stop;
}

double Timeline::idle_share(int multiprocessors) const {
  // Several CTAs may share an SM, so their tiles can overlap.
  std::map<int, double> busy_until;
  double busy = 0;
  for (const TileSpan& tile : tiles) {
    double& until = busy_until[tile.multiprocessor];
    busy += std::max(tile.stop - std::max(tile.start, until), 0.0);
    until = std::max(until, tile.stop);
  }
  return busy > 0 ? 1 - busy / (seconds() * multiprocessors) : 1;
}

device::TraceParams TraceBuffer::params() const {
  return {reinterpret_cast<device::TileRecord*>(records_.data()), capacity};
}

Timeline TraceBuffer::take() const {
  std::vector<device::TileRecord> records(std::size_t{passes} * capacity);
  std::memcpy(records.data(), records_.read(0, records_.size()).data(), records_.size());
  records_.poison();
  for (int pass = 1; pass <= passes; ++pass) {
    if (is_written(records[pass * capacity - 1]))
      refuse("the call", "too large to trace", fmt::format("keep it under {} tiles", capacity));
  }

  std::map<int, int> multiprocessors;
  device::u64 origin = ~device::u64{0};
  for (const device::TileRecord& record : records) {
    if (!is_written(record)) continue;
    multiprocessors[record.multiprocessor] = 0;
    origin = std::min(origin, record.start);
  }
  for (int number = 0; auto& entry : multiprocessors) entry.second = number++;

  const auto seconds = [&, rate = ticks_per_second()](device::u64 ticks) {
    return static_cast<double>(ticks - origin) / rate;
  };
  Timeline timeline;
  for (int index = 0; index < std::ssize(records); ++index) {
    const device::TileRecord& record = records[index];
    if (!is_written(record)) continue;
    timeline.tiles.push_back({seconds(record.start), seconds(record.stop),
                              multiprocessors[record.multiprocessor], record.block,
                              index / capacity == 1, record.label});
  }
  std::ranges::sort(timeline.tiles, {},
                    [](const TileSpan& tile) { return std::pair(tile.start, tile.stop); });
  return timeline;
}

}  // namespace attnjit::harness
