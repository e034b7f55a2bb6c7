// Takes the place of the header of this name in templates/.
#pragma once

#include "core/numbers.hpp"
#include "cuda_builtins.hpp"

namespace attnjit::device {

inline float widen(fp32 x) { return x; }
inline float widen(bf16 x) { return __builtin_bit_cast(float, u32{x.bits} << 16); }
inline float widen(fp16 x) { return __builtin_bit_cast(_Float16, x); }
inline float widen(int8 x) { return x; }
inline float widen(fp8_e5m2 x) { return widen(fp16{static_cast<u16>(x.bits << 8)}); }
inline float widen(fp8_e4m3 x) {
  if (x.bits % 128 == 127) return __builtin_nanf("");
  return 256 * widen(fp16{static_cast<u16>(x.bits / 128 << 15 | x.bits % 128 << 7)});
}

/// Halves the range of the magnitudes' bits until the nearest is left.
template <class Element>
Element nearest_fp8(float x) {
  int low = 0;
  int high = is_same<Element, fp8_e4m3> ? 0x7e : 0x7b;
  while (low < high) {
    const int bits = (low + high) / 2;
    const float edge =
        (widen(Element{static_cast<u8>(bits)}) + widen(Element{static_cast<u8>(bits + 1)})) / 2;
    if (__builtin_fabsf(x) > edge || (__builtin_fabsf(x) == edge && bits % 2 == 1)) {
      low = bits + 1;
    } else {
      high = bits;
    }
  }
  return {static_cast<u8>(__builtin_isnan(x) ? 0x7f : low + (__builtin_signbit(x) ? 128 : 0))};
}

template <class Element>
Element narrow(float x) {
  if constexpr (is_same<Element, fp32>) {
    return x;
  } else if constexpr (is_same<Element, fp16>) {
    return __builtin_bit_cast(fp16, static_cast<_Float16>(x));
  } else if constexpr (is_same<Element, int8>) {
    const float whole = __builtin_isnan(x) ? 0 : __builtin_nearbyintf(x);
    return static_cast<int8>(__builtin_fminf(__builtin_fmaxf(whole, -128), 127));
  } else if constexpr (is_quantised<Element>) {
    return nearest_fp8<Element>(x);
  } else {
    const auto bits = __builtin_bit_cast(u32, x);
    const u32 rest = bits & 0xffff;
    const bool up = rest > 0x8000 || (rest == 0x8000 && (bits >> 16) % 2 == 1);
    return {static_cast<u16>(__builtin_isnan(x) ? 0x7fff : (bits >> 16) + (up ? 1 : 0))};
  }
}

template <class Element>
u32 pack(float low, float high) {
  const Element pair[4 / sizeof(Element)]{narrow<Element>(low), narrow<Element>(high)};
  return __builtin_bit_cast(u32, pair);
}

template <class Wide, class Element>
Words<2> widen_to(u32 four) {
  const auto at = [&](int i) {
    return widen(__builtin_bit_cast(Element, static_cast<u8>(four >> 8 * i)));
  };
  return {{pack<Wide>(at(0), at(1)), pack<Wide>(at(2), at(3))}};
}

inline u32 pack_bytes(const float (&x)[4]) {
  u32 four = 0;
  for (int i = 0; i < 4; ++i) {
    const float whole = __builtin_fminf(__builtin_fmaxf(__builtin_nearbyintf(x[i]), 0), 255);
    four |= static_cast<u32>(whole) << 8 * i;
  }
  return four;
}

inline u32 pick_bytes(u32 low, u32 high, u32 choice) {
  const u64 both = u64{high} << 32 | low;
  u32 picked = 0;
  for (int i = 0; i < 4; ++i) picked |= (both >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return picked;
}

template <class Element, bool Crossed = false>
uint2 widen_four(u32 four) {
  const Words<2> wide = widen_to<fp16, Element>(Crossed ? pick_bytes(four, 0, 0x3120) : four);
  return {wide.at[0], wide.at[1]};
}

}  // namespace attnjit::device
