// Parameters of the kernel that evaluates a call's element masks once for all heads.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

struct EvaluateMaskParams {
  ForwardParams forward;  ///< Its block mask is the caller's, if there is one.
  BlockMaskParams evaluated;
  int warp_slots;  ///< Each warp has this many slots of `evaluated.bits` to itself.
  int lanes;       ///< The cells that a warp looks at together.
};

}  // namespace attnjit::device
