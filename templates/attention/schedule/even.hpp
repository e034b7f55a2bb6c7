// The split-KV schedule of a batch of equal sequences, which the host has cut. It needs no counter.
#pragma once

#include "attention/schedule/cut.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

/// Key lists differ in length, so each tile divides its own blocks. A part that gets none visits
/// the holes past their end, so that its partial result exists.
ATTNJIT_INLINE void keep_share(Tile& tile, int parts, int part) {
  if (parts == 1) return;
  const int blocks = tile.blocks.count;
  const int each = blocks / parts;
  const int extra = blocks - each * parts;
  const int count = each + (part < extra ? 1 : 0);
  tile.blocks = count > 0 ? tile.blocks.slice(part * each + min(part, extra), count)
                          : BlockList{blocks, 1, 1, 0};
  tile.split = {parts, part, {}};
}

/// Renumbers the pieces so that those of the last queries, which see the most keys, come first.
template <class Traits>
ATTNJIT_INLINE int longest_first(const ForwardParams& params, int number) {
  const EvenParams& even = params.schedule.even;
  const int m_blocks = Tiling<Traits>(params).m_blocks(Sequences<Traits>(params)[0].q_rows);
  const int pieces = even.tiles.value * even.cut.parts;
  if (number >= pieces) return number;
  const int each = pieces / m_blocks;
  return number % each * m_blocks + m_blocks - 1 - number / each;
}

/// Neighbouring numbers have neighbouring heads of the same keys, which suits DRAM.
template <class Traits>
ATTNJIT_INLINE Tile even_piece(const ForwardParams& params, int number) {
  const EvenParams& even = params.schedule.even;
  const int past_whole = max(number - even.whole_sequences * even.sequence_tiles.value, 0);
  const int part = even.tiles.quotient(past_whole);
  if (part >= even.cut.parts) return {};
  const int index = even.sequence_tiles.quotient(number - part * even.tiles.value);
  const int unit = even.sequence_tiles.remainder(number);
  const Sequence sequence = Sequences<Traits>(params)[index];
  const Tiling<Traits> tiling(params);
  const int m_blocks = tiling.m_blocks(sequence.q_rows);
  const int pack = m_blocks == 1 ? unit : unit / m_blocks;
  Tile tile = tiling.tile(sequence, pack, unit - pack * m_blocks);
  if (index < even.whole_sequences) return tile;
  if constexpr (Traits::key_indices) {
    keep_share(tile, even.cut.parts, part);
  } else {
    keep_part<Traits>(tile, even.cut, part);
  }
  tile.split.row +=
      (index - even.whole_sequences) * sequence.q_rows * params.heads.value * even.cut.parts;
  return tile;
}

}  // namespace attnjit::device
