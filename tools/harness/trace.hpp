// When and where each tile of a call ran.
#pragma once

#include <vector>

#include "abi/trace.hpp"
#include "harness/gpu.hpp"

namespace attnjit::harness {

inline constexpr int hip_wall_clock_rate = 10017;  ///< The number of HIP's device attribute.

struct TileSpan {
  double start;  ///< Seconds from the start of the first tile.
  double stop;
  int multiprocessor;  ///< The SMs that had a tile are numbered from 0.
  int block;
  bool of_decodes;  ///< It ran in the decode kernel of a mixed batch.
  device::TileLabel label;
};

struct Timeline {
  std::vector<TileSpan> tiles;  ///< Sorted by their starts.

  /// The time from the first start to the last stop.
  double seconds() const;

  /// The share of that time in which an SM had no tile, on a GPU with this many SMs.
  double idle_share(int multiprocessors) const;
};

/// The device memory that one call writes its records to.
class TraceBuffer {
 public:
  /// What to set a call's `trace` to.
  device::TraceParams params() const;

  /// Waits for the call, and empties the buffer. Throws if it had too many tiles.
  Timeline take() const;

 private:
  static constexpr int capacity = 1 << 19;  ///< The records of each pass.
  static constexpr int passes = 3;

  DeviceBuffer records_{passes * sizeof(device::TileRecord) * capacity};
};

}  // namespace attnjit::harness
