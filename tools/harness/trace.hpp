// When and where each tile of a call ran.
#pragma once

#include <vector>

#include "abi/trace.hpp"
#include "harness/gpu.hpp"

namespace attnjit::harness {

inline constexpr int hip_wall_clock_rate = 10017;  ///< The attribute's number.

struct TileSpan {
  double start;  ///< Seconds from the start of the first tile.
  double stop;
  int multiprocessor;  ///< Those that had a tile count from 0.
  int block;
  bool of_decodes;  ///< Of the second kernel of a mixed batch.
  device::TileLabel label;
};

struct Timeline {
  std::vector<TileSpan> tiles;  ///< By start.

  /// From the first start to the last stop.
  double seconds() const;

  /// Of that time, on a GPU with this many multiprocessors, the share in which one had no tile.
  double idle_share(int multiprocessors) const;
};

/// The device memory that one call writes its records to.
class TraceBuffer {
 public:
  /// For a call's `trace`.
  device::TraceParams params() const;

  /// Waits for the call, and empties the buffer. Throws if it had too many tiles.
  Timeline take() const;

 private:
  static constexpr int capacity = 1 << 19;

  DeviceBuffer records_{2 * sizeof(device::TileRecord) * capacity};
};

}  // namespace attnjit::harness
