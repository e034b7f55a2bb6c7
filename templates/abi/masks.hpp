// The parameters of every kind of mask.
#pragma once

#include "abi/tensor.hpp"
#include "core/divisor.hpp"

namespace attnjit::device {

/// The keys that the bidirectional ranges let one query see. Its position is both ends if it lies
/// in none. They may reach outside the sequence.
struct alignas(8) Reach {
  int begin;
  int end;
};

struct MaskParams {
  u32 left;         ///< The keys that the window reaches to the left; 2^32 - 1 for no bound.
  u32 right;        ///< Its reach to the right. 0 under a causal mask, unless `by_position`.
  int chunk;        ///< The size of a chunk in chunked attention; 0 for none.
  int chunk_phase;  ///< Where in its chunk key 0 lies.
  int sink_tokens;
  bool by_position;  ///< The window and the chunks go by a tree's positions, not by indices.
  bool causal;       ///< Read only with `by_position`, since causality still goes by indices.
  int reach_stride;  ///< Between the batches of Q.
  Reach* reaches;    ///< One for each query of Q, which the kernel `find_reaches` writes.
};

/// The mask of a speculative-decoding tree. Both tensors have a row for each row of Q.
struct TreeParams {
  TensorRef bits;
  TensorRef positions;  ///< Each node's position in the sequence. The data may be null.
  int words;            ///< The 32-bit words in a row of `bits`.
};

struct ElementMaskParams {
  const u8* bits;
  /// The byte at which each sequence's bits start; null if all have one size.
  const int* bit_starts;
  int bit_bytes;
  TensorRef booleans;  ///< Its columns are keys.
  int boolean_queries;
  int boolean_keys;
  TensorRef packed;  ///< Its columns are words of 32 keys.
  int last_packed_query;
  int last_packed_word;
  /// Its strides again. In 32 bits, each takes one instruction.
  int packed_query_bytes;
  int packed_word_bytes;
};

/// One entry of a block mask, which covers a rectangle of queries and keys. In a partial cell the
/// element masks decide.
enum class Cell : u8 { hidden, partial, full };

/// A cell of the block mask that the kernel `evaluate_mask` makes. A partial one has a slot of bits
/// with the element masks' answers, as long as there is room.
struct alignas(4) EvaluatedCell {
  static constexpr int size = 64;  ///< Its queries, and its keys.
  static constexpr int max_slots = 1 << 16;

  Cell kind;
  u16 slot;  ///< 0 for none.
};

/// For each query, a bit for each key.
struct alignas(8) CellBits {
  u32 words[EvaluatedCell::size][EvaluatedCell::size / 32];
};

struct BlockMaskParams {
  TensorRef cells;
  int batches;  ///< The extents of `cells`. Its last row and column stand for all beyond them.
  int heads;
  int rows;
  int columns;
  Divisor queries;  ///< The queries that one cell covers; `keys` gives its keys.
  Divisor keys;
  /// The heads to scan when deriving it; 1 if all have the same element masks.
  int distinct_heads;
  /// The call derived it from its element masks, so it hides nothing that they show.
  bool derived;
  /// Null unless the cells are EvaluatedCells. In a ragged batch their rows then follow those of Q,
  /// with a spare one for each sequence.
  CellBits* bits;
};

}  // namespace attnjit::device
