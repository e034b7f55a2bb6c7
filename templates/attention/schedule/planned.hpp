// The schedule of a batch whose lengths only the device knows. CTAs draw the numbers of pieces from
// a counter, and look them up in what the planning kernel wrote.
#pragma once

#include "attention/lanes.hpp"
#include "attention/schedule/cut.hpp"
#include "attention/schedule/search.hpp"
#include "attention/schedule/sections.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

struct alignas(16) PlanEntry {
  Sequence sequence;
  Cut cut;
  int first_piece;
  int first_job;  ///< Of the merge.
};

/// Neighbouring numbers have the same part of a sequence, so they share its keys in the L2 cache.
template <class Traits, LaneGroup Lanes, class Tiles = Tiling<Traits>>
ATTNJIT_INLINE Tile planned_piece(const ForwardParams& params, int number) {
  const PlanParams& plan = params.schedule.plan;
  const int rank =
      find_first_above<Lanes>(number, plan.sequences, [&](u32 i) { return plan.piece_ends[i]; });
  if (rank == plan.sequences) return {};
  const PlanEntry& entry = static_cast<const PlanEntry*>(plan.entries)[rank];
  // Member by member, since AMD's compiler would copy the whole through scratch memory.
  const auto& [index, q, kv, q_rows, q_len, kv_len, offset, prefix] = entry.sequence;
  const Sequence sequence{
      index, {q.batch, q.row}, {kv.batch, kv.row}, q_rows, q_len, kv_len, offset, prefix};
  Sequences<Traits>(params).check_tensors_cover(sequence);

  const Tiles tiling(params);
  const int m_blocks = tiling.m_blocks(sequence.q_rows);
  const int unit = number - entry.first_piece;
  const int part = unit / (tiling.packs() * m_blocks);
  const auto [pack, m_block] = place_in_sections<Traits>(
      unit - part * tiling.packs() * m_blocks, {tiling.packs(), m_blocks}, sequence.kv_len, 0);
  Tile tile = tiling.tile(sequence, pack, m_block);
  keep_part<Traits>(tile, entry.cut, part);
  return tile;
}

}  // namespace attnjit::device
