// The split-KV schedule of a batch of equal sequences, which the host has cut. It needs no counter.
#pragma once

#include "attention/schedule/cut.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

/// Neighbouring numbers have neighbouring heads of the same keys, which suits DRAM.
template <class Traits>
ATTNJIT_INLINE Tile even_piece(const ForwardParams& params, int number) {
  const EvenParams& even = params.schedule.even;
  const int part = even.tiles.quotient(number);
  if (part >= even.cut.parts) return {};
  const int index = even.sequence_tiles.quotient(even.tiles.remainder(number));
  const int unit = even.sequence_tiles.remainder(number);
  const Sequence sequence = Sequences<Traits>(params)[index];
  const Tiling<Traits> tiling(params);
  const int m_blocks = tiling.m_blocks(sequence.q_rows);
  const int pack = m_blocks == 1 ? unit : unit / m_blocks;
  Tile tile = tiling.tile(sequence, pack, unit - pack * m_blocks);
  keep_part<Traits>(tile, even.cut, part);
  tile.split.row += index * sequence.q_rows * params.heads.value * even.cut.parts;
  return tile;
}

}  // namespace attnjit::device
