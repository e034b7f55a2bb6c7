// Between fp32 and the storage types, on NVIDIA.
#pragma once

#include "core/numbers.hpp"

namespace attnjit::device {

ATTNJIT_INLINE float widen(fp32 x) { return x; }
ATTNJIT_INLINE float widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
ATTNJIT_INLINE float widen(fp16 x) {
  float wide = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
ATTNJIT_INLINE float widen(int8 x) { return static_cast<float>(x); }
ATTNJIT_INLINE float widen(fp8_e5m2 x) { return widen(fp16{static_cast<u16>(x.bits << 8)}); }

// The host keeps FP8 from the targets before sm_89, which have no instructions for it.
ATTNJIT_INLINE u32 e4m3_pair_to_fp16([[maybe_unused]] u16 pair) {
  u32 wide = 0;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
#endif
  return wide;
}

template <class Element>
ATTNJIT_INLINE u16 fp8_pair([[maybe_unused]] float low, [[maybe_unused]] float high) {
  u16 pair = 0;
#if __CUDA_ARCH__ >= 890
  if constexpr (is_same<Element, fp8_e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  }
#endif
  return pair;
}

ATTNJIT_INLINE float widen(fp8_e4m3 x) {
  return widen(fp16{static_cast<u16>(e4m3_pair_to_fp16(x.bits))});
}

/// Rounds to nearest even. 8-bit results saturate, and in int8 a NaN becomes 0.
template <class Element>
ATTNJIT_INLINE Element narrow(float x) {
  Element result{};
  if constexpr (is_same<Element, fp32>) {
    result = x;
  } else if constexpr (is_same<Element, fp16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  } else if constexpr (is_same<Element, int8>) {
    int whole = 0;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(whole) : "f"(x));
    result = static_cast<int8>(whole);
  } else if constexpr (is_quantised<Element>) {
    result.bits = static_cast<u8>(fp8_pair<Element>(x, 0));
  } else {
    // In integers, because targets before sm_80 have no bf16 conversion.
    const u32 bits = __float_as_uint(x);
    const bool nan = (bits & 0x7fffffff) > 0x7f800000;
    result.bits = nan ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  return result;
}

}  // namespace attnjit::device
