// Parameters of the backward kernels.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

/// A tensor with its extents.
struct Region : TensorRef {
  int batches, rows, heads, columns;
};

/// Each query has two statistics: its LSE in base 2, and its delta, rowsum(P * dP) = dO . O.
inline constexpr int row_statistics = 2;

/// The rows whose statistics one warp works out. Every tile of queries has a multiple of these.
inline constexpr int strip_rows = 16;

/// Each of the three arrays has one record for every tile of queries of every head.
struct GradientWorkspace {
  float* statistics;
  float* dq_accum;       ///< dQ in fp32, in the order of the registers. Only Hopper has it.
  u32* dq_semaphores;    ///< They tell how many blocks of keys have added to a record of dQ.
  int records;           ///< The number of records of one head.
  int dq_accum_floats;   ///< The size of one record of `dq_accum`.
  bool clears_dq_accum;  ///< If false, the first block of keys to reach a record overwrites it.
};

/// For a kernel that splits the sums of dK and dV. Their partial results are in fp32. Each part has
/// a whole batch of them, and the parts follow each other along the batch axis.
struct SplitSums {
  Divisor parts;
  TensorRef d_k, d_v;
};

/// It is contiguous. The data is null where no gradient is wanted.
struct InputGradient {
  float* data;
  u32 elements;
};

/// The dS of 64 queries and 64 keys, in 16 bits.
inline constexpr int stored_d_s_bytes = 64 * 64 * 2;

/// The part of a call that one launch of the main kernel takes. That is all of it, unless the
/// kernel stores dS: a round then has as much as its room holds.
struct Round {
  int first_kv_head, kv_heads;
  int min_keys, max_keys;  ///< It takes only the sequences that have so many.
  Divisor turns;  ///< Rounds with the same heads take a sequence's tiles of queries in turn.
  int turn;
  Divisor turn_queries;  ///< From one tile of a round to its next.
  char* d_s;             ///< Each tile of queries has a slab here, with a place for each block.
  int head_slabs;
  int slab_blocks;
};

/// The backward pass does not pack GQA heads: in `forward`, a tile has one head.
struct BackwardParams {
  ForwardParams forward;
  TensorRef d_out;
  TensorRef d_lse;  ///< The data of `d_lse`, `d_bias` and `d_sinks` may be null.
  Region d_q, d_k, d_v, d_bias;
  float* d_sinks;
  float scale;
  GradientWorkspace workspace;
  bool clears_d_q;   ///< The preprocess clears all of dQ, and not only the rows outside sequences.
  bool clears_d_kv;  ///< The same for dK and dV.
  bool aligned;      ///< All rows can move 16 bytes at a time.
  bool deterministic;
  SplitSums split;
  Round round;
  InputGradient d_mod_inputs[max_mod_inputs];
};

struct DqProductParams {
  RowMaps k;
  BackwardParams backward;
};

struct HopperBackwardParams {
  RowMaps q, k, v, d_out;
  BackwardParams backward;
};

}  // namespace attnjit::device
