// Storage types of tensor elements. Each instruction set supplies its own conversions.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

struct fp16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

using fp32 = float;

}  // namespace attnjit::device
