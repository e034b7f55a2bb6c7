// Division by a number that the host knows. A GPU has no instruction for it.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

/// Exact for dividends from 0 to 2^31 - 1.
struct Divisor {
  int value;
  u32 multiplier;
  int shift;

#ifndef __CUDA_ARCH__
  static constexpr Divisor of(int positive) {
    const int shift = positive == 1 ? 31 : 63 - __builtin_clz(positive - 1);
    return {positive, static_cast<u32>(((u64{1} << shift) + positive - 1) / positive), shift};
  }
#endif

  ATTNJIT_INLINE int quotient(int x) const {
    return static_cast<int>(u64{static_cast<u32>(x)} * multiplier >> shift);
  }
  ATTNJIT_INLINE int remainder(int x) const { return x - quotient(x) * value; }
  ATTNJIT_INLINE int ceil_quotient(int x) const { return quotient(x + (value - 1)); }
};

/// A divisor that only takes a shift. The dividend may not be negative.
struct PowerOfTwo {
  int exponent;

  ATTNJIT_INLINE int value() const { return 1 << exponent; }
};

ATTNJIT_INLINE int operator/(int x, PowerOfTwo divisor) { return x >> divisor.exponent; }
ATTNJIT_INLINE int ceil_div(int x, PowerOfTwo divisor) {
  return (x + divisor.value() - 1) / divisor;
}

}  // namespace attnjit::device
