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

/// Two elements in the low bits of a register, rounded as narrow() does.
template <class Element>
ATTNJIT_INLINE u32 pack(float low, float high) {
  static_assert(sizeof(Element) <= 2);
  u32 pair = 0;
  if constexpr (is_same<Element, int8>) {
    pair = static_cast<u8>(narrow<int8>(low)) | static_cast<u8>(narrow<int8>(high)) << 8;
  } else if constexpr (is_quantised<Element>) {
    pair = fp8_pair<Element>(low, high);
  } else if constexpr (__CUDA_ARCH__ < 800) {
    pair = narrow<Element>(low).bits | u32{narrow<Element>(high).bits} << 16;
  } else if constexpr (is_same<Element, fp16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// Four floats, each rounded to a whole number from 0 to 255. The assembler needs two instructions.
ATTNJIT_INLINE u32 pack_bytes(const float (&x)[4]) {
  u32 four = 0;
  asm("{ .reg .s32 a, b, c, d; .reg .b32 high;\n"
      "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, "
      "%4;\n"
      "cvt.pack.sat.u8.s32.b32 high, d, c, 0; cvt.pack.sat.u8.s32.b32 %0, b, a, high; }"
      : "=r"(four)
      : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
  return four;
}

/// Each hexadecimal digit of `choice` picks one of the eight bytes.
ATTNJIT_INLINE u32 pick_bytes(u32 low, u32 high, u32 choice) {
  return __byte_perm(low, high, choice);
}

/// Four 8-bit elements in fp16, which holds each exactly. `Crossed` swaps the middle two.
template <class Element, bool Crossed = false>
ATTNJIT_INLINE uint2 widen_four(u32 four) {
  if constexpr (is_same<Element, fp8_e4m3>) {
    u16 low = 0;
    u16 high = 0;
    asm("mov.b32 {%0, %1}, %2;"
        : "=h"(low), "=h"(high)
        : "r"(Crossed ? pick_bytes(four, 0, 0x3120) : four));
    return {e4m3_pair_to_fp16(low), e4m3_pair_to_fp16(high)};
  } else if constexpr (is_same<Element, fp8_e5m2>) {
    return {pick_bytes(four, 0, Crossed ? 0x2404 : 0x1404),
            pick_bytes(four, 0, Crossed ? 0x3414 : 0x3424)};
  } else {
    // Under a high byte of 0x64, an fp16 is 1024 plus its low byte.
    const auto pair = [&](u32 choice) {
      u32 wide = pick_bytes(four ^ 0x80808080, 0x64, choice);
      asm("sub.f16x2 %0, %0, %1;" : "+r"(wide) : "r"(0x64806480));
      return wide;
    };
    return {pair(Crossed ? 0x4240 : 0x4140), pair(Crossed ? 0x4341 : 0x4342)};
  }
}

/// Four 8-bit elements in fp16 or bf16, which both hold each exactly.
template <class Wide, class Element>
ATTNJIT_INLINE Words<2> widen_to(u32 four) {
  const auto [low, high] = widen_four<Element>(four);
  const auto retype = [](u32 pair) {
    if constexpr (is_same<Wide, fp16>) return pair;
    return pack<Wide>(widen(fp16{static_cast<u16>(pair)}),
                      widen(fp16{static_cast<u16>(pair >> 16)}));
  };
  return {{retype(low), retype(high)}};
}

}  // namespace attnjit::device
