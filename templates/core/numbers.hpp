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

/// The two FNUZ types are CDNA 3's FP8. They have no infinity and no -0, whose bits are the NaN.
struct fp8_e4m3_fnuz {
  u8 bits;
};

struct fp8_e5m2_fnuz {
  u8 bits;
};

using int8 = signed char;

/// Each vendor's conversions.hpp defines these. They are declared here for attention/, which reads
/// a bias but includes nothing of arch/.
ATTNJIT_INLINE float widen(fp16 x);
ATTNJIT_INLINE float widen(bf16 x);
ATTNJIT_INLINE float widen(fp32 x);

/// A quantised element stands for its value times a descale.
template <class Element>
inline constexpr bool is_quantised = sizeof(Element) == 1;

/// The largest number of an 8-bit type. The general one is that of both kinds of e5m2.
template <class Element>
inline constexpr float largest_code = 57344;
template <>
inline constexpr float largest_code<fp8_e4m3> = 448;
template <>
inline constexpr float largest_code<fp8_e4m3_fnuz> = 240;
template <>
inline constexpr float largest_code<int8> = 127;

/// The bits of the number nearest to |x|, ties to even, in a float with this many bits of fraction
/// and this exponent of its least normal number. They saturate at `most`.
template <int Fraction, int LeastExponent>
ATTNJIT_INLINE u32 nearest_magnitude(float x, u32 most) {
  constexpr int dropped = 23 - Fraction;
  constexpr u32 least_bits = (127 + LeastExponent) << 23;
  const u32 magnitude = __builtin_bit_cast(u32, x) & 0x7fffffff;
  if (magnitude < least_bits) {
    // Floats near this one are spaced as the subnormals are, so the addition rounds.
    constexpr u32 ruler = least_bits + (dropped << 23);
    const float sum = __builtin_bit_cast(float, magnitude) + __builtin_bit_cast(float, ruler);
    return __builtin_bit_cast(u32, sum) - ruler;
  }
  const u32 rebased = magnitude - least_bits + (1 << 23);
  const u32 rounded = (rebased + (1 << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
  return rounded < most ? rounded : most;
}

/// What rounding to nearest even in fp16 or bf16 adds to x, which must be in its normal range.
template <class Element>
  requires(sizeof(Element) == 2)
ATTNJIT_INLINE float rounding_error(float x) {
  constexpr int dropped = is_same<Element, fp16> ? 13 : 16;  // Bits of fp32's fraction.
  const auto bits = __builtin_bit_cast(u32, x);
  const u32 rounded = (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) & ~0U << dropped;
  return __builtin_bit_cast(float, rounded) - x;
}

}  // namespace attnjit::device
