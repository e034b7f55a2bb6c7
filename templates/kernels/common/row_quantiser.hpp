// Derives the scales of new rows, and writes them with their codes.
#pragma once

#include "arch/scaled_row.hpp"

namespace attnjit::device::common {

/// This object lies in shared memory. Each thread takes one run of the rows that are `staged`.
template <class Traits>
class RowQuantiser {
  using Code = typename Traits::Key;
  using Codec = RowCodec<Traits>;
  using Scale = RowFormat::Scale;
  static constexpr int run = RowFormat::run;

 public:
  alignas(16) float staged[Traits::threads * run];

  /// All threads call it once they have staged their parts. Each names the row and the column of
  /// its own run, or has no `data`.
  ATTNJIT_INLINE void write(u8* data, u8* scales, int column, int columns) {
    constexpr RowFormat format = row_format<Traits>();
    sync_cta();
    float values[run];
    int peak = 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < run; ++i) {
      values[i] = staged[thread_index() * run + i];
      peak = max(peak, magnitude_bits(values[i]));
    }
    peaks_[thread_index()] = peak;
    sync_cta();
    if (data == nullptr) return;

    auto* words = reinterpret_cast<u32*>(data + format.offset(column));
    auto& stored_scale =
        *reinterpret_cast<typename Codec::ScaleBits*>(scales + format.scale_offset(column));
    if (format.is_float(column)) {
      ATTNJIT_UNROLL
      for (int i = 0; i < run; i += 2) words[i / 2] = pack<bf16>(values[i], values[i + 1]);
      const bool pads_scales = format.scale_offset(column) < format.scale_bytes(columns);
      if (pads_scales && column == format.coded_columns) stored_scale = 0;
      return;
    }
    const int group = format.group > 0 ? format.group : columns;
    const int first = thread_index() - column % group / run;
    for (int i = 0; i < group / run; ++i) peak = max(peak, peaks_[first + i]);
    const u32 scale = scale_for(__builtin_bit_cast(float, peak));
    if (column % group == 0) stored_scale = scale;
    write_codes(values, Codec::to_scale(scale), words);
  }

 private:
  ATTNJIT_INLINE static u32 nearest_e4m3(float x) {
    return abs(x) <= infinity ? sign_of(x) << 7 | nearest_magnitude<3, -6>(x, 0x7e) : 0x7f;
  }

  ATTNJIT_INLINE static u32 sign_of(float x) { return __builtin_bit_cast(u32, x) >> 31; }

  /// The bits of the scale that takes `peak` to the largest code.
  ATTNJIT_INLINE static u32 scale_for(float peak) {
    constexpr Scale kind = row_format<Traits>().scale;
    const float exact = peak / (Codec::has_nibbles ? 6 : largest_code<Code>);
    if constexpr (kind == Scale::e4m3) return nearest_e4m3(exact);
    const auto bits = __builtin_bit_cast(u32, exact < least_normal ? least_normal : exact);
    // A power of two is rounded up, so that no code saturates.
    return kind == Scale::fp32 ? bits : min((bits + (1U << 23) - 1) >> 23, 255U);
  }

  ATTNJIT_INLINE static u32 nearest_code(float x) {
    if constexpr (Codec::has_nibbles) {
      return sign_of(x) << 3 | nearest_magnitude<1, 0>(x, 7);
    } else if constexpr (is_same<Code, fp8_e4m3> && !converts_e4m3) {
      return nearest_e4m3(x);
    } else {
      return __builtin_bit_cast(u8, narrow<Code>(x));
    }
  }

  ATTNJIT_INLINE static void write_codes(const float (&values)[run], float scale, u32* words) {
    constexpr int in_word = run / Codec::code_words;
    ATTNJIT_UNROLL
    for (int first = 0; first < run; first += in_word) {
      u32 word = 0;
      ATTNJIT_UNROLL
      for (int i = 0; i < in_word; ++i)
        word |= nearest_code(scale == 0 ? 0 : values[first + i] / scale) << 32 / in_word * i;
      words[first / in_word] = word;
    }
  }

  /// The bits of each run's largest magnitude. As integers they rank a NaN above all.
  int peaks_[Traits::threads];
};

}  // namespace attnjit::device::common
