// The schedule of a batch whose lengths only the device knows. CTAs draw the numbers of pieces from
// a counter, and look them up in what the planning kernel wrote.
#pragma once

#include "attention/lanes.hpp"
#include "attention/schedule/cut.hpp"
#include "attention/schedule/sections.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

struct alignas(16) PlanEntry {
  Sequence sequence;
  Cut cut;
  int first_piece;
  int first_job;  ///< Of the merge.
};

/// Finds the first of `count` rising numbers that is above `number`; `count` if none is. Each round
/// narrows the search by a factor of the lanes, with one load in each.
template <LaneGroup Lanes>
ATTNJIT_INLINE int find_first_above(const int* ends, int count, int number) {
  constexpr int ways = max(Lanes::width, 2);
  int stride = 1;
  while (stride <= count / ways) stride *= ways;
  const auto limit = static_cast<u32>(count);  // A probe may pass 2^31.
  int found = 0;
  ATTNJIT_NO_UNROLL
  for (; stride > 0; stride /= ways) {
    const u32 probe = found + (Lanes::index() + 1U) * stride - 1;
    found += stride * Lanes::count(probe < limit && ends[probe] <= number);
  }
  return found;
}

/// Neighbouring numbers have the same part of a sequence, so they share its keys in the L2 cache.
template <class Traits, LaneGroup Lanes, class Tiles = Tiling<Traits>>
ATTNJIT_INLINE Tile planned_piece(const ForwardParams& params, int number) {
  const PlanParams& plan = params.schedule.plan;
  const int rank = find_first_above<Lanes>(plan.piece_ends, plan.sequences, number);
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
