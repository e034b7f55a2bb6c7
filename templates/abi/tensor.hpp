// Tensors as kernel parameters. The host and the device compile the same definition of everything
// in this folder.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

/// A [batch, row, head, column] view. Strides count elements.
struct TensorRef {
  void* data;
  i64 batch_stride;
  i64 row_stride;
  i64 head_stride;
  i64 column_stride;

  /// Unsigned indices halve the multiplications.
  ATTNJIT_INLINE i64 offset(u32 batch, u32 row, u32 head) const {
    return batch * batch_stride + row * row_stride + head * head_stride;
  }

  template <class Element>
  ATTNJIT_INLINE Element* row(int batch, int row, int head) const {
    return static_cast<Element*>(data) + offset(batch, row, head);
  }
};

/// A dtype that is known only at run time. The numbers are those of the C ABI.
enum class Format : u8 {
  none,
  fp16,
  bf16,
  fp32,
  int32,
  int64,
  uint8,
  boolean,
  fp8_e4m3,
  fp8_e5m2,
  int8,
  fp8_e4m3_fnuz,
  fp8_e5m2_fnuz
};

/// A tensor for the kernels that only move data, which take their dtypes at run time.
struct AnyTensorRef : TensorRef {
  Format format;
};

/// The driver's description of a tensor for TMA.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// TMA copies rows in chunks that are as wide as the swizzle. It takes up to twice as long over a
/// box that reaches past their end, so a partial last chunk has a narrower box of its own.
/// Each map is set only if the rows have such a chunk.
struct RowMaps {
  TensorMap whole;
  TensorMap partial;
};

}  // namespace attnjit::device
