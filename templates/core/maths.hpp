// Scalar maths, one instruction each on a GPU.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

inline constexpr float infinity = __builtin_bit_cast(float, 0x7f800000);
inline constexpr float log2_e = 1.442695040888963407F;
inline constexpr float ln_2 = 0.693147180559945309F;

template <class Integer>
ATTNJIT_INLINE constexpr Integer min(Integer a, Integer b) {
  return a < b ? a : b;
}
ATTNJIT_INLINE constexpr int max(int a, int b) { return a > b ? a : b; }
ATTNJIT_INLINE constexpr int clamp(int x, int low, int high) { return min(max(x, low), high); }
ATTNJIT_INLINE constexpr int ceil_div(int x, int divisor) { return (x + divisor - 1) / divisor; }

#ifdef __CUDA_ARCH__

ATTNJIT_INLINE float max(float a, float b) { return ::fmaxf(a, b); }
ATTNJIT_INLINE float abs(float x) { return ::fabsf(x); }
ATTNJIT_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }

ATTNJIT_INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

ATTNJIT_INLINE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

ATTNJIT_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The instruction is good to about five digits, and exists from sm_75.
template <bool Precise>
ATTNJIT_INLINE float tanh(float x) {
  if constexpr (Precise) {
    return ::tanhf(x);
  } else {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
}

#else

inline float max(float a, float b) { return __builtin_fmaxf(a, b); }
inline float abs(float x) { return __builtin_fabsf(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float exp2(float x) { return __builtin_exp2f(x); }
inline float log2(float x) { return __builtin_log2f(x); }
inline float reciprocal(float x) { return 1 / x; }

template <bool Precise>
float tanh(float x) {
  return __builtin_tanhf(x);
}

#endif

}  // namespace attnjit::device
