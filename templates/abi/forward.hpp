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

/// What a kernel writes to the caller's `fault` word when device memory holds nonsense.
enum class Fault : u8 { length = 1, page = 2 };

/// Each pointer may be null. Where one is given, it replaces the number that it refines.
struct SequenceParams {
  int batch;
  int q_rows;   ///< Of each sequence; of all together where q_starts is given.
  int kv_rows;  ///< Likewise; unused with pages.
  int offset;   ///< Query i stands at key position i + offset, unless bottom_right.
  int prefix;
  bool bottom_right;
  const int* q_starts;
  const int* kv_starts;
  const int* q_lengths;
  const int* kv_lengths;
  const int* offsets;
  const int* prefixes;
  int* fault;
};

struct PageParams {
  const int* table;
  const int* starts;        ///< Of each sequence's part of the table; null for a dense table.
  const int* last_lengths;  ///< Keys in each sequence's last page; may be null.
  int table_stride;
  int table_width;  ///< Of a dense table's rows, or of the whole of a compressed one.
  int size;         ///< Keys in a page.
  int count;        ///< Pages in the pool.
  int piece;        ///< The most keys that never straddle a page or a block.
};

struct MaskParams {
  u32 left;         ///< The window, with 2^32 - 1 for no bound.
  u32 right;        ///< 0 under a causal mask.
  int chunk;        ///< 0 for none.
  int chunk_phase;  ///< Where in its chunk key 0 lies.
  int sink_tokens;
};

/// Scores pass through softcap, bias and ALiBi in a unit of their own, so that the last
/// multiplication can be folded into exp2. That is right only for a positive factor, since masked
/// scores are -inf; the scale's sign multiplies Q instead, which is exact.
struct ScoreParams {
  float sign;        ///< 1, 0 or -1.
  float before_cap;  ///< Multiplies q.k inside tanh.
  float before_add;  ///< Brings scores to natural units, where bias or ALiBi is added.
  float to_log2;     ///< Positive.
  TensorRef bias;    ///< Its columns are keys.
  int bias_queries;
  int bias_keys;
  TensorRef slopes;  ///< With null data, the default slopes:
  int first_head;    ///< of heads from this one,
  int slope_base;    ///< in a model whose head count rounds down to this power of two.
  const float* sinks;
};

/// How a tile's rows are shared among queries and the heads of one group, heads varying fastest.
/// Packed heads read K and V together.
struct Packing {
  int heads;
  int queries;
  int reciprocal;  ///< ceil(2^16 / heads), which divides a row number exactly.
};

/// The memory of one call that its kernels share. Each pointer may be null.
struct WorkspaceParams {
  u32* counter;   ///< Zero at first.
  void* records;  ///< Null where no tile may be split.
  float* partials;
};

struct ForwardParams {
  TensorRef q, k, v, out;
  TensorRef lse;  ///< One column. Its data is null where the caller wants none.
  int group;      ///< Query heads for each KV head.
  int packs;      ///< Tiles that cover all heads of the same queries.
  Packing packing;
  SequenceParams sequences;
  PageParams pages;
  MaskParams mask;
  ScoreParams score;
  WorkspaceParams workspace;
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
