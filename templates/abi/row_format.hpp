// How a row of K or V is stored in a cache that has scales. All that reads or writes such a row
// goes by this description.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

enum class KvFormat : u8 { plain, token_scales, nvfp4, mla_656, mla_584, mla_528 };

/// A row is codes, each of which stands for its value times the scale of its group of columns.
struct RowFormat {
  /// Kernels take this many columns at a time, which always share a scale.
  static constexpr int run = 16;

  /// A ue8m0 is an exponent alone, with the bias of fp32's.
  enum class Scale : u8 { fp32, e4m3, ue8m0 };

  int code_bits = 8;  ///< With 4 the codes are e2m1, and an even column has its byte's low half.
  int group = 0;      ///< The columns that share a scale; 0 for the whole row.
  Scale scale = Scale::fp32;

  // MLA's rows have a fixed size, and their first 512 columns are V.
  int head_dim = 0;
  int record_bytes = 0;          ///< A row together with its scales.
  int coded_columns = 1 << 20;   ///< Any further columns are bf16,
  int float_start = 0;           ///< and lie from this byte on.
  bool scales_end_page = false;  ///< They follow all rows of a page, not each row's codes.

  ATTNJIT_INLINE static constexpr RowFormat of(KvFormat format) {
    if (format == KvFormat::nvfp4) return {4, 16, Scale::e4m3};
    if (format == KvFormat::mla_656) return {8, 128, Scale::fp32, 576, 656, 512, 528};
    if (format == KvFormat::mla_584) return {8, 64, Scale::ue8m0, 512, 584, 448, 448, true};
    if (format == KvFormat::mla_528) return {8, 32, Scale::ue8m0, 512, 528, 512};
    return {};
  }

  ATTNJIT_INLINE constexpr bool is_mla() const { return head_dim > 0; }

  ATTNJIT_INLINE constexpr bool is_float(int column) const {
    return float_start > 0 && column >= coded_columns;
  }

  /// The byte of the row at which an even column starts.
  ATTNJIT_INLINE constexpr int offset(int column) const {
    return is_float(column) ? float_start + 2 * (column - coded_columns) : column * code_bits / 8;
  }

  /// The bytes up to the end of the row's first `columns`.
  ATTNJIT_INLINE constexpr int bytes(int columns) const {
    return is_float(columns - 1) ? offset(columns) : columns * code_bits / 8;
  }

  /// The byte of the row's scales at which that of a column starts.
  ATTNJIT_INLINE constexpr int scale_offset(int column) const {
    return group == 0 ? 0 : column / group * scale_size();
  }

  /// The bytes of a row's scales. Those of MLA are padded to whole words.
  ATTNJIT_INLINE constexpr int scale_bytes(int columns) const {
    if (is_mla()) return (scale_offset(coded_columns) + 3) / 4 * 4;
    return group == 0 ? scale_size() : scale_offset(columns);
  }

  ATTNJIT_INLINE constexpr int scale_size() const { return scale == Scale::fp32 ? 4 : 1; }
};

/// The format in which a kernel finds K and V. A plain row counts as one code for each column.
template <class Traits>
ATTNJIT_INLINE constexpr RowFormat row_format() {
  return RowFormat::of(static_cast<KvFormat>(Traits::kv_format));
}

}  // namespace attnjit::device
