// The parameters of every kind of mask.
#pragma once

#include "abi/tensor.hpp"
#include "core/divisor.hpp"

namespace attnjit::device {

struct MaskParams {
  u32 left;         ///< The window, with 2^32 - 1 for no bound.
  u32 right;        ///< 0 under a causal mask, unless `by_position`.
  int chunk;        ///< 0 for none.
  int chunk_phase;  ///< Where in its chunk key 0 lies.
  int sink_tokens;
  bool by_position;  ///< The window and the chunks go by a tree's positions,
  bool causal;       ///< which this does not.
};

/// Both tensors have the rows of Q.
struct TreeParams {
  TensorRef bits;
  TensorRef positions;  ///< Its data may be null.
  int words;            ///< In a row of `bits`.
};

struct ElementMaskParams {
  const u8* bits;
  const int* bit_starts;  ///< In bytes; null where all sequences are of one size.
  int bit_bytes;
  TensorRef booleans;  ///< Its columns are keys.
  int boolean_queries;
  int boolean_keys;
};

/// What a block mask says of some queries and keys. The other element masks decide in a partial
/// one.
enum class Cell : u8 { hidden, partial, full };

struct BlockMaskParams {
  TensorRef cells;
  int batches;  ///< The extents of `cells`. Its last row and column stand for all beyond them.
  int heads;
  int rows;
  int columns;
  Divisor queries;  ///< Of one cell.
  Divisor keys;
  int distinct_heads;  ///< 1 where the element masks are the same for all heads.
  bool derived;        ///< The call made it from its own masks, so it hides nothing that they show.
};

}  // namespace attnjit::device
