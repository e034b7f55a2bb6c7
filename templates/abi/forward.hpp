// Parameters of the forward kernels. Host and device compile this one definition.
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

  template <class Element>
  ATTNJIT_INLINE Element* row(int batch, int row, int head) const {
    return static_cast<Element*>(data) + batch * batch_stride + row * row_stride +
           head * head_stride;
  }
};

/// The softmax scale, split so that kernels can fold it into exp2 after masking with -inf,
/// which is right only for a positive factor.
struct Scale {
  float log2_magnitude;  ///< |scale| * log2(e), or 1 where the scale is 0.
  float sign;            ///< 1, 0 or -1. It multiplies Q, which is exact in every format.
};

struct MaskParams {
  int offset;  ///< Query row i stands at key position i + offset.
};

struct ForwardParams {
  TensorRef q, k, v, out;
  TensorRef lse;  ///< One column. Its data is null where the caller wants none.
  int batch;
  int heads;
  int group;  ///< Query heads for each KV head.
  int q_len;
  int kv_len;
  Scale scale;
  MaskParams mask;
};

/// The driver's description of a tensor for Hopper's copy engine.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct HopperForwardParams {
  TensorMap q, k, v;
  ForwardParams forward;
};

}  // namespace attnjit::device
