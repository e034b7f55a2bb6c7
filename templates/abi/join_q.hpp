// Parameters of the kernel that joins q and q_rope into one tensor.
#pragma once

#include "abi/tensor.hpp"

namespace attnjit::device {

/// The lanes that share one head's row.
inline constexpr int join_lanes = 8;

/// Strides and widths count words, each of which is an element or 16 bytes.
struct JoinQParams {
  TensorRef q, q_rope;
  void* joined;  ///< It is contiguous.
  int batches, rows, heads;
  int q_words, rope_words;
  int word_bytes;
};

}  // namespace attnjit::device
