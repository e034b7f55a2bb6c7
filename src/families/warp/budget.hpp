// What a forward plan of the warp family takes of an SM.
#pragma once

#include "families/traits.hpp"
#include "families/warp/hardware.hpp"
#include "spec/demands.hpp"

namespace attnjit::warp {

inline constexpr int max_registers = 255;

struct Budget {
  Operands operands;
  int tile_columns;
  int shared_bytes;
  int registers;  ///< An estimate of those of a lane, which the compile tests hold to account.

  static Budget of(const Spec& spec, const Demands& demands, const Hardware& hardware,
                   const Plan& plan);
};

/// A plan's kernel, and about how many registers a lane of it takes.
struct Estimate {
  Traits traits;
  int registers;
};

Estimate forward_kernel(const Spec& spec, Target target, const Hardware& hardware,
                        const Plan& plan);
Estimate backward_kernel(const Spec& spec, Target target, const Hardware& hardware,
                         const Plan& plan);

}  // namespace attnjit::warp
