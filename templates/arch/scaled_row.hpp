// Reads the rows of a cache that has scales, on any GPU.
#pragma once

#include "abi/row_format.hpp"
#include "arch/gpu.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

#if __CUDA_ARCH__ >= 890 || defined(__gfx950__) || defined(__gfx1200__) || defined(__gfx1201__)
inline constexpr bool converts_e4m3 = true;
#else
inline constexpr bool converts_e4m3 = false;
#endif

/// The bits of a narrower float make an fp16 that is too small by the gap between their biases.
inline constexpr float e2m1_unit = 0x1p14F;
inline constexpr float e4m3_unit = 0x1p8F;

/// The top bit of each byte of `signs`, and the other bits of `rest`. The compiler would narrow the
/// two masks to the bits that are used, and then need two instructions.
ATTNJIT_INLINE u32 with_signs(u32 rest, u32 signs) {
#ifdef __CUDA_ARCH__
  asm("lop3.b32 %0, %0, %1, 0x80808080, 0xd8;" : "+r"(rest) : "r"(signs));
  return rest;
#else
  return (rest & 0x7f7f7f7f) | (signs & 0x80808080);
#endif
}

/// Eight e2m1 as fp16 in that unit. Word i has columns i and i + 4.
ATTNJIT_INLINE Words<4> spread_e2m1(u32 eight) {
  constexpr u32 kept = 0x8e008e00;
  const u32 even = with_signs(eight << 1, eight << 4);
  const u32 odd = with_signs(eight >> 3, eight);
  return {{even << 8 & kept, odd << 8 & kept, even & kept, odd & kept}};
}

/// The arithmetic of a kernel's row format.
template <class Traits>
class RowCodec {
  using Code = typename Traits::Key;
  using Scale = RowFormat::Scale;
  static constexpr Scale scale_kind = row_format<Traits>().scale;

 public:
  static constexpr bool has_nibbles = row_format<Traits>().code_bits == 4;
  static constexpr int code_words = has_nibbles ? 2 : 4;  ///< Of one run.
  using ScaleBits = Choose<scale_kind == Scale::fp32, u32, u8>;

  ATTNJIT_INLINE static ScaleBits read_scale(const void* scales, int column) {
    return static_cast<const ScaleBits*>(
        scales)[row_format<Traits>().scale_offset(column) / sizeof(ScaleBits)];
  }

  ATTNJIT_INLINE static float to_scale(u32 bits) {
    if constexpr (scale_kind == Scale::fp32) {
      return __builtin_bit_cast(float, bits);
    } else if constexpr (scale_kind == Scale::ue8m0) {
      return __builtin_bit_cast(float, bits == 0 ? 1U << 22 : bits << 23);
    } else if constexpr (converts_e4m3) {
      return widen(fp8_e4m3{static_cast<u8>(bits)});
    } else {
      return bits % 128 == 127 ? __builtin_bit_cast(float, ~0U)
                               : e4m3_unit * half(spread_e4m3(bits), 0);
    }
  }

  /// Code `index` of a word, times its scale.
  ATTNJIT_INLINE static float value(u32 word, int index, float scale) {
    if constexpr (has_nibbles) {
      return half(spread_e2m1(word).at[index % 4], index / 4) * (scale * e2m1_unit);
    } else if constexpr (is_same<Code, fp8_e4m3> && !converts_e4m3) {
      return half(spread_e4m3(word >> index % 2 * 8), index / 2) * (scale * e4m3_unit);
    } else {
      return half(widen_to<fp16, Code>(word).at[index / 2], index % 2) * scale;
    }
  }

  /// A run of codes times their scale, rounded once.
  template <class Wide>
  ATTNJIT_INLINE static Words<8> widened(const Words<4>& codes, float scale) {
    constexpr int in_word = RowFormat::run / code_words;
    const auto at = [&](int i) { return value(codes.at[i / in_word], i % in_word, scale); };
    Words<8> wide;
    ATTNJIT_UNROLL
    for (int i = 0; i < 8; ++i) wide.at[i] = pack<Wide>(at(2 * i), at(2 * i + 1));
    return wide;
  }

 private:
  /// Bytes 0 and 2 as fp16, in the unit of e4m3.
  ATTNJIT_INLINE static u32 spread_e4m3(u32 word) {
    return (word << 8 & 0x80008000) | (word << 7 & 0x3f803f80);
  }

  ATTNJIT_INLINE static float half(u32 pair, int index) {
    return widen(fp16{static_cast<u16>(pair >> 16 * index)});
  }
};

/// A run of columns as it is stored. The default one is zeros.
template <class Traits>
struct ScaledRun {
  using Codec = RowCodec<Traits>;

  Words<4> low{};
  Words<4> high{};  ///< Only bf16 columns take this too.
  u32 scale = 0;

  /// `column` is where the run starts in its row.
  template <class Wide>
  ATTNJIT_INLINE Words<8> widened(int column) const {
    if (!row_format<Traits>().is_float(column))
      return Codec::template widened<Wide>(low, Codec::to_scale(scale));
    Words<8> wide;
    ATTNJIT_UNROLL
    for (int i = 0; i < 8; ++i) {
      const u32 pair = (i < 4 ? low : high).at[i % 4];
      const auto half = [&](int shift) { return widen(bf16{static_cast<u16>(pair >> shift)}); };
      wide.at[i] = is_same<Wide, bf16> ? pair : pack<Wide>(half(0), half(16));
    }
    return wide;
  }
};

/// One head's row of a token, in global memory.
template <class Traits>
struct ScaledRow {
  using Codec = RowCodec<Traits>;

  const u8* data;
  const u8* scales;

  ATTNJIT_INLINE float at(int column) const {
    constexpr RowFormat format = row_format<Traits>();
    const u8* stored = data + format.offset(column);
    if (format.is_float(column)) return widen(*reinterpret_cast<const bf16*>(stored));
    const u32 code = Codec::has_nibbles ? *stored >> column % 2 * 4 : *stored;
    return Codec::value(code, 0, Codec::to_scale(Codec::read_scale(scales, column)));
  }

  /// Unless the row is `aligned` to 16 bytes, the run comes word by word.
  ATTNJIT_INLINE ScaledRun<Traits> load(int column, bool aligned) const {
    constexpr RowFormat format = row_format<Traits>();
    const auto* words = reinterpret_cast<const u32*>(data + format.offset(column));
    ScaledRun<Traits> run;
    if (format.is_mla() || aligned) {
      const auto codes = *reinterpret_cast<const Words<Codec::code_words>*>(words);
      ATTNJIT_UNROLL
      for (int i = 0; i < Codec::code_words; ++i) run.low.at[i] = codes.at[i];
    } else {
      ATTNJIT_UNROLL
      for (int i = 0; i < Codec::code_words; ++i) run.low.at[i] = words[i];
    }
    if (format.is_float(column)) {
      run.high = reinterpret_cast<const Words<4>*>(words)[1];
    } else {
      run.scale = Codec::read_scale(scales, column);
    }
    return run;
  }
};

}  // namespace attnjit::device
