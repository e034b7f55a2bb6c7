// Parameters of the kernel that makes 8-bit copies of a call's Q, K and V.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

/// A CTA takes this many rows of one head at a time. In int8 they share a descale.
inline constexpr int quantize_block_rows = 128;

/// The columns of a row that one thread takes.
inline constexpr int quantize_piece = 8;

/// Each pass is one launch. `shift_lse` follows the attention, and undoes in the LSE what the
/// smoothing of K did to the scores.
enum class QuantizePass : u8 { measure, write, shift_lse };

/// One of Q, K and V. It has no `heads` if it stays as it is.
struct QuantizedTensor {
  AnyTensorRef values;  ///< In fp16 or bf16.
  AnyTensorRef codes;
  TensorRef descales;  ///< [batch, blocks, heads]
  int heads;
  int columns;
  int padded_columns;  ///< Those of the codes.
  int blocks;          ///< With 0, one descale serves all of a sequence's rows.
  int log2_row_lanes;  ///< Up to 32 lanes share a row.
  float largest_code;
  bool aligned;  ///< Whole pieces can be loaded at a time.
};

struct QuantizeParams {
  ForwardParams forward;       ///< For the sequences and the LSE.
  QuantizedTensor tensors[3];  ///< Q, K and V.
  /// fp32 [batch, parts, the heads of Q, K and V, 1 + the padded columns of K]. Each row has what
  /// one CTA measured: the largest magnitude, and for K the sum of each column.
  TensorRef measurements;
  int parts;  ///< The CTAs that take the blocks of one head in turn.
  float scale;
  bool smooths_k;
  QuantizePass pass;

  ATTNJIT_INLINE int q_heads() const { return tensors[0].heads; }
  ATTNJIT_INLINE int k_heads() const { return tensors[1].heads; }
  ATTNJIT_INLINE int v_heads() const { return tensors[2].heads; }
};

}  // namespace attnjit::device
