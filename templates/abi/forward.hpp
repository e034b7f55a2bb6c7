// Parameters of the forward kernels.
#pragma once

#include "abi/descale.hpp"
#include "abi/key_lists.hpp"
#include "abi/masks.hpp"
#include "abi/mods.hpp"
#include "abi/schedule.hpp"
#include "abi/trace.hpp"

namespace attnjit::device {

/// What a kernel writes to the caller's `fault` word when device memory holds nonsense.
enum class Fault : u8 { length = 1, page = 2, position = 3 };

/// Where a sequence's keys lie in the 16-bit copy of an 8-bit K and V.
struct WidenedKeys {
  int first;  ///< -1 if the sequence was not widened.
  int count;
};

/// Each pointer may be null. Where one is given, it replaces the number that it refines.
struct SequenceParams {
  int batch;
  int q_rows;   ///< The rows of Q in each sequence, or in all of them if `q_starts` is given.
  int kv_rows;  ///< The rows of K and V, counted in the same way. Unused with pages.
  int offset;   ///< Query i stands at key position i + offset, unless bottom_right.
  int prefix;
  int kv_batch;          ///< The batch size of K and V, which `kv_batches` index.
  int kv_length_offset;  ///< Added to `kv_lengths`.
  bool bottom_right;
  bool takes_widened;  ///< The kernel takes the sequences that were widened, and not the others.
  const int* q_starts;
  const int* kv_starts;
  const int* q_lengths;
  const int* kv_lengths;
  const int* kv_batches;
  const int* kv_pads;  ///< Unused rows before the keys. `kv_lengths` count them.
  const int* offsets;
  const int* prefixes;
  const WidenedKeys* widened;
  int* fault;
};

struct PageParams {
  const int* table;
  const int* starts;  ///< Where each sequence's part of the table starts; null for a dense table.
  const int* last_lengths;  ///< Keys in each sequence's last page; may be null.
  int table_stride;
  int table_width;  ///< The entries in a row of a dense table, or in the whole of a compressed one.
  Divisor size;     ///< Keys in a page.
  int count;        ///< Pages in the pool.
  int keys_per_copy;  ///< The longest run of keys that never straddles a page or a block.
};

/// The softmax scale, as factors for the steps of the score pipeline. Each step leaves S in a unit
/// of its own, so that the last multiplication can join the FMA before exp2. That is right only for
/// a positive factor, since masked scores are -inf. So the scale's sign multiplies Q instead, which
/// is exact.
struct ScoreParams {
  float sign;           ///< The sign of the scale: 1, 0 or -1.
  float softcap_scale;  ///< Multiplies Q K^T inside softcap's tanh.
  float to_natural;     ///< Brings scores to natural units, for bias, ALiBi or a score_mod.
  float scale_log2;     ///< Brings S to base 2 in the softmax. Always positive.
  TensorRef bias;       ///< Its columns are keys.
  int bias_queries;
  int bias_keys;
  bool bias_pairs;   ///< Each even key and the next can be loaded as one word.
  TensorRef slopes;  ///< ALiBi's slopes. With null data the usual ones are computed.
  int first_head;    ///< They depend on which of the model's heads is the call's first,
  int slope_base;    ///< and on the model's head count, rounded down to a power of two.
  const void* sinks;
  Format sink_format;
};

/// Packed GQA. A tile's rows are `queries` queries times `heads` query heads of one KV head, with
/// the heads varying fastest, so those heads read K and V together. They are called a head pack.
struct GqaPacking {
  int heads;
  int queries;
  int reciprocal;  ///< ceil(2^16 / heads), with which a row's index is divided exactly.
};

/// Where a debugging kernel writes S and P, with a row for each query and a column for each key.
/// The data of either may be null.
struct DumpParams {
  TensorRef scores;
  TensorRef probabilities;
  int keys;
};

struct DropoutParams {
  const u64* seed;
  u32 threshold;     ///< An element of P is dropped if its 16 random bits are below this.
  float keep_scale;  ///< 1 / (1 - rate), by which the kept elements are multiplied.
};

/// The scales beside the rows of K and V. Their strides count bytes.
struct ScaleParams {
  TensorRef k, v;
  bool aligned;  ///< The rows of K and V can move 16 bytes at a time, and not just 4.
};

struct ForwardParams {
  TensorRef q, k, v, out;
  TensorRef lse;   ///< One column. Its data is null where the caller wants none.
  Divisor heads;   ///< The query heads.
  int group;       ///< The size of a GQA group: the query heads for each KV head.
  int head_packs;  ///< How many head packs all the query heads make.
  GqaPacking packing;
  Divisor tile_queries;       ///< `packing.queries`, as a divisor.
  Divisor packs_per_kv_head;  ///< More than 1 if a GQA group does not go into one tile.
  /// Sequences with fewer queries than this, or more than the next, are left to another kernel.
  int min_q_rows;
  int max_q_rows;
  bool reads_kv_once;  ///< No two tiles share K and V, so they need not stay in the L2 cache.
  bool has_sm_margin;  ///< Some SMs must stay free for other work.
  SequenceParams sequences;
  PageParams pages;
  MaskParams mask;
  ScoreParams score;
  ScheduleParams schedule;
  TreeParams tree;
  ElementMaskParams elements;
  BlockMaskParams block_mask;
  DumpParams dump;
  ModInput mod_inputs[max_mod_inputs];
  DescaleParams descales;
  DropoutParams dropout;
  TraceParams trace;
  float* max_scores;  ///< One for each head. They start at -inf.
  ScaleParams scales;
  KeyListsParams key_lists;
};

/// The blocks of an FP8 V that was transposed beforehand. Each has rows of ones under its columns.
inline constexpr int transposed_v_keys = 128;
inline constexpr int sum_rows = 8;

struct TransposedValues {
  char* data;
  int head_blocks;  ///< The room that each KV head has.
};

struct TransposeVParams {
  ForwardParams forward;
  TransposedValues values;
  int kv_heads;
};

struct HopperForwardParams {
  RowMaps q, k, v;
  RowMaps q_rope;  ///< Set only if Q has chunks beyond `q_chunks`.
  ForwardParams forward;
  int q_chunks;    ///< The chunks of 128 bytes in a row of Q that come from `q`.
  TensorMap bias;  ///< Set only if the bias is staged. Its columns count 16 bits, in any dtype.
  TransposedValues transposed_v;
};

}  // namespace attnjit::device
