// Where a tile of queries keeps its LSE, its deltas, and its dQ or its dS in the workspace.
#pragma once

#include "abi/backward.hpp"
#include "attention/tile.hpp"

namespace attnjit::device {

/// Numbers the tiles of one head, which begin `queries` apart, through the batch.
ATTNJIT_INLINE int number_in_head(const ForwardParams& params, const Tile& tile,
                                  const Divisor& queries) {
  const Sequence& sequence = tile.sequence;
  // A ragged batch is numbered as `PackedRuns` are.
  const int first = params.sequences.q_starts != nullptr
                        ? queries.quotient(sequence.q.row) + sequence.index
                        : queries.ceil_quotient(sequence.q_rows) * sequence.index;
  return first + queries.quotient(tile.first_query);
}

/// A tile of nothing but padding has no record.
class Record {
 public:
  ATTNJIT_INLINE Record(const BackwardParams& params, const Tile& tile)
      : workspace_(params.workspace), rows_(params.forward.packing.queries) {
    index_ = tile.heads.begin * workspace_.records +
             number_in_head(params.forward, tile, params.forward.tile_queries);
  }

  ATTNJIT_INLINE static bool exists(const Tile& tile) {
    return tile.first_query < tile.sequence.q_len;
  }

  /// Each row's LSE in base 2, or infinity where its whole row of P is 0. The deltas follow.
  ATTNJIT_INLINE float* lse_log2() const {
    return workspace_.statistics + i64{index_} * row_statistics * rows_;
  }
  ATTNJIT_INLINE float* deltas() const { return lse_log2() + rows_; }

  ATTNJIT_INLINE float* dq_accum() const {
    return workspace_.dq_accum + i64{index_} * workspace_.dq_accum_floats;
  }
  ATTNJIT_INLINE u32* semaphore() const { return workspace_.dq_semaphores + index_; }

 private:
  const GradientWorkspace& workspace_;
  int rows_;
  int index_;
};

/// How many of a sequence's first `m_blocks` belong to the round.
ATTNJIT_INLINE int tiles_in_turn(const Round& round, int m_blocks) {
  return round.turns.ceil_quotient(m_blocks - round.turn);
}

/// The M block that is the round's `index`-th of a sequence.
ATTNJIT_INLINE int m_block_of(const Round& round, int index) {
  return index * round.turns.value + round.turn;
}

/// Where a round keeps the dS of a tile and of the `rank`-th block of keys that visits it.
ATTNJIT_INLINE char* stored_d_s(const BackwardParams& params, const Tile& tile, int rank) {
  const Round& round = params.round;
  const int head = tile.heads.begin - round.first_kv_head * params.forward.group;
  const int slab =
      head * round.head_slabs + number_in_head(params.forward, tile, round.turn_queries);
  return round.d_s + (i64{slab} * round.slab_blocks + rank) * stored_d_s_bytes;
}

}  // namespace attnjit::device
