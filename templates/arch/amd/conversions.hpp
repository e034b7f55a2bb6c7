// Between fp32 and the storage types, on AMD. arch/nvidia/conversions.hpp explains the names.
#pragma once

#include "core/maths.hpp"
#include "core/numbers.hpp"

namespace attnjit::device {

template <class Element, int Count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): an alias would drop the attribute
  typedef Element Type __attribute__((vector_size(Count * sizeof(Element))));
};

/// Only CDNA 4 has an instruction that rounds two floats to bf16.
#ifdef __gfx950__
inline constexpr bool packs_bf16 = true;
#else
inline constexpr bool packs_bf16 = false;
#endif

ATTNJIT_INLINE u32 bits_of(float x) { return __builtin_bit_cast(u32, x); }

/// The same instructions mean the FNUZ kinds on gfx942, and OCP's after it. The host keeps each
/// target from the kinds that it lacks.
template <class Element>
inline constexpr bool is_e4m3 = is_same<Element, fp8_e4m3> || is_same<Element, fp8_e4m3_fnuz>;

template <class Element>
ATTNJIT_INLINE float widen_byte([[maybe_unused]] u32 word) {
  if constexpr (is_same<Element, int8>) return static_cast<int8>(word);
#if defined(__gfx942__) || defined(__gfx950__) || defined(__gfx1200__) || defined(__gfx1201__)
  return is_e4m3<Element> ? __builtin_amdgcn_cvt_f32_fp8(static_cast<int>(word), 0)
                          : __builtin_amdgcn_cvt_f32_bf8(static_cast<int>(word), 0);
#else
  return 0;
#endif
}

ATTNJIT_INLINE float widen(fp32 x) { return x; }
ATTNJIT_INLINE float widen(bf16 x) { return __builtin_bit_cast(float, u32{x.bits} << 16); }
ATTNJIT_INLINE float widen(fp16 x) { return __builtin_bit_cast(_Float16, x); }

template <class Element>
  requires is_quantised<Element>
ATTNJIT_INLINE float widen(Element x) {
  return widen_byte<Element>(__builtin_bit_cast(u8, x));
}

/// Rounds to FP8 in integer arithmetic, since the instructions do not saturate.
template <class Element>
ATTNJIT_INLINE u8 nearest_fp8(float x) {
  constexpr bool fnuz = is_same<Element, fp8_e4m3_fnuz> || is_same<Element, fp8_e5m2_fnuz>;
  constexpr int least_exponent = (is_e4m3<Element> ? -6 : -14) - (fnuz ? 1 : 0);
  constexpr u32 most_in_ocp = is_e4m3<Element> ? 0x7e : 0x7b;

  if (bits_of(abs(x)) > bits_of(infinity)) return fnuz ? 0x80 : 0x7f;
  const u32 code =
      nearest_magnitude<is_e4m3<Element> ? 3 : 2, least_exponent>(x, fnuz ? 0x7f : most_in_ocp);
  return fnuz && code == 0 ? 0 : code | (bits_of(x) >> 24 & 0x80);
}

template <class Element>
ATTNJIT_INLINE Element narrow(float x) {
  const bool nan = bits_of(abs(x)) > bits_of(infinity);
  if constexpr (is_same<Element, fp32>) {
    return x;
  } else if constexpr (is_same<Element, fp16>) {
    return __builtin_bit_cast(fp16, static_cast<_Float16>(x));
  } else if constexpr (is_same<Element, int8>) {
    return static_cast<int8>(nan ? 0 : __builtin_rintf(min(max(x, -128.F), 127.F)));
  } else if constexpr (is_quantised<Element>) {
    return {nearest_fp8<Element>(x)};
  } else {
    return {static_cast<u16>(nan ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16)};
  }
}

template <class Element>
ATTNJIT_INLINE u32 pack(float low, float high) {
#ifdef __gfx950__
  if constexpr (is_same<Element, bf16>) {
    const VectorOf<float, 2>::Type pair{low, high};
    using Rounded = VectorOf<__bf16, 2>::Type;
    return __builtin_bit_cast(u32, __builtin_convertvector(pair, Rounded));
  }
#endif
  using Bits = Choose<is_quantised<Element>, u8, u16>;
  return __builtin_bit_cast(Bits, narrow<Element>(low)) |
         u32{__builtin_bit_cast(Bits, narrow<Element>(high))} << 8 * sizeof(Bits);
}

ATTNJIT_INLINE u32 low_halves(u32 first, u32 second) {
  return __builtin_amdgcn_perm(second, first, 0x05040100);
}
ATTNJIT_INLINE u32 high_halves(u32 first, u32 second) {
  return __builtin_amdgcn_perm(second, first, 0x07060302);
}

template <class Wide, class Element>
ATTNJIT_INLINE Words<2> widen_to(u32 four) {
  const auto pair = [](u32 bytes) {
    const float low = widen_byte<Element>(bytes);
    const float high = widen_byte<Element>(bytes >> 8);
    if constexpr (is_same<Wide, bf16>) return high_halves(bits_of(low), bits_of(high));
    return __builtin_bit_cast(u32, __builtin_amdgcn_cvt_pkrtz(low, high));
  };
  return {{pair(four), pair(four >> 16)}};
}

}  // namespace attnjit::device
