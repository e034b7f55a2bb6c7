// The definition of the caches that have scales. It shares no code with the kernels.
#pragma once

#include "harness/array.hpp"
#include "spec/spec.hpp"

namespace attnjit::harness {

struct HostFormat {
  KvFormat kind = KvFormat::plain;
  DType codes = DType::fp8_e4m3;  ///< NVFP4 has its own.

  /// Whether a code times its scale may have more digits than a 16-bit float.
  bool has_fine_scales() const {
    return kind == KvFormat::token_scales || kind == KvFormat::mla_656;
  }
};

/// A [batch, row, head, column] array, quantised as an append would.
struct ScaledRows {
  Array values;  ///< What each column then stands for, in fp32.
  Array data;    ///< The bytes of each row: its codes, and then any bf16 columns.
  Array scales;  ///< The bytes of each row's scales.

  static ScaledRows of(const Array& floats, HostFormat format);
};

}  // namespace attnjit::harness
