// Parameters of the kernel that copies tensors from one layout to another.
#pragma once

#include "abi/tensor.hpp"

namespace attnjit::device {

/// The words that a lane loads before it stores any.
inline constexpr int words_in_flight = 4;

/// Strides and widths count words, each of which is one element or several neighbouring ones.
struct TensorCopy {
  TensorRef from, to;
  const int* first_row;  ///< Rows before this one are left alone. It may be null.
  int batches, rows, heads;
  int words;
  int padded_words;  ///< Those beyond `words` become 0.
  int word_bytes;
  int row_lanes;    ///< The threads that share a row: a power of two.
  int ctas;         ///< Each copy has the next so many of the grid.
  bool rows_first;  ///< Neighbouring threads take neighbouring rows, and not heads.
};

struct RepackParams {
  TensorCopy copies[5];  ///< The most are those of a backward call: Q, K, V, O and dO.
};

}  // namespace attnjit::device
