// Where an instrumented kernel notes the tiles that it works on.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

/// What a tile covers. One of a backward pass may hold keys, and stream queries past them.
struct TileLabel {
  int sequence;
  int head;
  int first_row;
  int steps;
  bool holds_keys;
};

struct TileRecord {
  u64 start;  ///< In ticks of the GPU's steady clock.
  u64 stop;
  int multiprocessor;  ///< Tells them apart, but need not count from 0.
  int block;
  TileLabel label;
};

/// A block's n-th tile goes to record `block + n * blocks`, and all that do not fit to the last.
struct TraceParams {
  TileRecord* records;  ///< Null for a kernel that is not instrumented.
  int capacity;
};

}  // namespace attnjit::device
