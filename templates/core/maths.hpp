// Scalar maths, one instruction each on a GPU.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

inline constexpr float infinity = __builtin_bit_cast(float, 0x7f800000);
inline constexpr float least_normal = 0x1p-126F;
inline constexpr float log2_e = 1.442695040888963407F;
inline constexpr float ln_2 = 0.693147180559945309F;

template <class Integer>
ATTNJIT_INLINE constexpr Integer min(Integer a, Integer b) {
  return a < b ? a : b;
}
ATTNJIT_INLINE constexpr int max(int a, int b) { return a > b ? a : b; }
ATTNJIT_INLINE constexpr int clamp(int x, int low, int high) { return min(max(x, low), high); }
ATTNJIT_INLINE constexpr int ceil_div(int x, int divisor) { return (x + divisor - 1) / divisor; }
ATTNJIT_INLINE constexpr int round_up(int x, int step) { return ceil_div(x, step) * step; }
ATTNJIT_INLINE constexpr float as_float(int x) { return static_cast<float>(x); }

/// Magnitudes order as their bits do, and NaN above them all.
ATTNJIT_INLINE int magnitude_bits(float x) { return __builtin_bit_cast(int, x) & 0x7fffffff; }

#ifdef __CUDA_ARCH__

ATTNJIT_INLINE float max(float a, float b) { return ::fmaxf(a, b); }
ATTNJIT_INLINE float abs(float x) { return ::fabsf(x); }
ATTNJIT_INLINE float fma(float a, float b, float c) { return ::fmaf(a, b, c); }
ATTNJIT_INLINE int count_bits(u32 x) { return __popc(x); }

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

ATTNJIT_INLINE float precise_tanh(float x) { return ::tanhf(x); }

#else

ATTNJIT_INLINE float max(float a, float b) { return __builtin_fmaxf(a, b); }
ATTNJIT_INLINE float abs(float x) { return __builtin_fabsf(x); }
ATTNJIT_INLINE float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
ATTNJIT_INLINE int count_bits(u32 x) { return __builtin_popcount(x); }

#ifdef __HIP_DEVICE_COMPILE__

extern "C" __device__ float __ocml_tanh_f32(float);  // NOLINT: of AMD's device library

ATTNJIT_INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
ATTNJIT_INLINE float log2(float x) { return __builtin_amdgcn_logf(x); }
ATTNJIT_INLINE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
ATTNJIT_INLINE float precise_tanh(float x) { return __ocml_tanh_f32(x); }

#else

inline float exp2(float x) { return __builtin_exp2f(x); }
inline float log2(float x) { return __builtin_log2f(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float precise_tanh(float x) { return __builtin_tanhf(x); }

#endif
#endif

/// Unless it is `Precise`, it is good to about five digits.
template <bool Precise>
ATTNJIT_INLINE float tanh(float x) {
  if constexpr (Precise) return precise_tanh(x);
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  // Near 0 the difference from 1 would cancel its digits.
  const float far = fma(-2, reciprocal(exp2(2 * log2_e * x) + 1), 1);
  return abs(x) < 0.06F ? fma(x * x, x * (-1.F / 3), x) : far;
#endif
}

}  // namespace attnjit::device
