// What the elements of 8-bit tensors, and at times of others, are multiplied by.
#pragma once

#include "abi/tensor.hpp"
#include "core/divisor.hpp"

namespace attnjit::device {

/// Runs of this many keys always share a descale.
inline constexpr int descale_keys = 16;

/// A tensor of descales, in which one row serves a block of a sequence's rows. If its data is
/// null, `value` serves them all.
struct Descale : TensorRef {
  Divisor heads;  ///< How many heads share a descale.
  Divisor rows;   ///< How many rows of a sequence share a descale.
  int blocks;
  float value;

  ATTNJIT_INLINE float of_head(int sequence, int head) const {
    return data == nullptr ? value : *row<float>(sequence, 0, heads.quotient(head));
  }

  /// The last block stands for all beyond it.
  ATTNJIT_INLINE float of_row(int sequence, int index, int head) const {
    if (data == nullptr) return value;
    const int block = rows.quotient(index);
    return *row<float>(sequence, block < blocks ? block : blocks - 1, heads.quotient(head));
  }
};

struct DescaleParams {
  Descale q, k, v, out;
};

}  // namespace attnjit::device
