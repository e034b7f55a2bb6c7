// How a call's tiles are cut into pieces and dealt to CTAs, and the memory that its kernels share
// for that.
#pragma once

#include "core/divisor.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// Blocks of keys, which are visited from the last to the first. From step `gap_step` on, `gap`
/// hidden blocks between the band and the leading keys have been skipped.
struct BlockList {
  int last;
  int count;
  int gap_step;
  int gap;

  ATTNJIT_INLINE int at(int step) const { return last - step - (step >= gap_step ? gap : 0); }

  /// In a list that a scan of the keys has made, `gap` is 0 if the blocks follow each other, and
  /// otherwise has a bit for each of them.
  ATTNJIT_INLINE int scanned_at(int step) const {
    if (gap == 0) return last - step;
    int block = 0;
    ATTNJIT_UNROLL
    for (int span = 16; span > 0; span /= 2)
      block += count_bits(static_cast<u32>(gap) >> (block + span)) > step ? span : 0;
    return block;
  }

  ATTNJIT_INLINE BlockList slice(int first_step, int steps) const {
    return {last - first_step, steps, gap_step - first_step, gap};
  }
};

/// Split-KV of one sequence. Its keys are counted in units, of which each part has a stretch.
struct Cut {
  BlockList units;
  PowerOfTwo unit_blocks;
  int parts;      ///< 1 leaves the sequence's tiles whole.
  int each;       ///< The units of a part.
  int extra;      ///< This many of the first parts have one unit more.
  int first_row;  ///< Where the sequence's partial results start.
};

/// A row of a partial result holds O, not yet divided by its sum; then its row max and that sum,
/// and padding to a sector of 32 bytes.
ATTNJIT_INLINE constexpr int partial_row_floats(int v_head_dim) { return v_head_dim + 8; }

/// Times, in units of the tensor cores' time for one block of a full tile.
struct Costs {
  float read;         ///< To read a block at one CTA's share of the memory's speed.
  float start;        ///< To start and finish a piece.
  float partial_row;  ///< To write one row of a partial result, or to merge it.
};

/// For a batch whose lengths only the device knows. The planning kernel fills the arrays, which
/// have an element for each sequence, in the order in which CTAs draw their pieces.
struct PlanParams {
  void* entries;    ///< PlanEntry.
  int* piece_ends;  ///< The number of the first piece after each sequence's.
  int* job_ends;    ///< The same for the jobs of the merge.
  int sequences;    ///< The rows after the last sequence of a ragged batch count as one more.
  int workers;      ///< The CTAs of the main kernel.
  PowerOfTwo block_keys;
  int max_partial_rows;
  Costs costs;
};

/// For a batch of equal sequences, which the host has cut.
struct EvenParams {
  int whole_sequences;  ///< The first ones are not cut.
  Cut cut;              ///< That of the first that is.
  Divisor tiles;        ///< Of all that are.
  Divisor sequence_tiles;
  Divisor sequence_jobs;  ///< Of the merge.
};

struct ScheduleParams {
  u32* counter;  ///< Numbers the pieces that CTAs draw. It starts at zero.
  float* partials;
  float* subtotals;  ///< What the CTAs of a batch-invariant call keep between chunks.
  PlanParams plan;   ///< Its pointers are null where there is no plan.
  EvenParams even;
  int row_jobs;  ///< The warps that it takes to cover a row of O, with four columns in each lane.
  bool batch_invariant;
  PowerOfTwo chunk_blocks;  ///< Of a batch-invariant call.
};

struct ResetParams {
  u32* words;
  int count;
  u32 value;
};

}  // namespace attnjit::device
