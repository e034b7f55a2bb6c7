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

struct fp8_e4m3 {
  u8 bits;
};

struct fp8_e5m2 {
  u8 bits;
};

/// CDNA 3's kinds. They have no infinity and no -0, whose bits are the NaN.
struct fp8_e4m3_fnuz {
  u8 bits;
};

struct fp8_e5m2_fnuz {
  u8 bits;
};

using int8 = signed char;

/// Such an element stands for its value times a descale.
template <class Element>
inline constexpr bool is_quantised = sizeof(Element) == 1;

}  // namespace attnjit::device
