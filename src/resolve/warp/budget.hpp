// What a plan of the warp family takes of a multiprocessor.
#pragma once

#include "resolve/warp/hardware.hpp"

namespace attnjit::warp {

inline constexpr int most_registers = 255;

struct Budget {
  Operands operands;
  int tile_columns;
  int shared_bytes;
  int registers;  ///< Of a lane; an estimate, which the compile tests hold to account.

  static Budget of(const Spec& spec, const Hardware& hardware, const WarpPlan& plan);
};

}  // namespace attnjit::warp
