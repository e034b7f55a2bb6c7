// Finds the tiles of queries by the numbers of their records. The helper kernels do so, since their
// thousands of warps would take longer to read every length of a large batch than to do their work.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/records.hpp"
#include "attention/schedule/search.hpp"

namespace attnjit::device {

/// The inverse of number_in_head(). The tile of a spare number starts past its sequence's rows.
template <class Traits>
ATTNJIT_INLINE Tile numbered_tile(const ForwardParams& params, int number, int head) {
  const Sequences<Traits> sequences(params);
  const SequenceParams& given = params.sequences;
  const Divisor& queries = params.tile_queries;
  const int most_tiles = queries.ceil_quotient(given.q_rows);
  const auto [index, run] = Traits::device_lengths && given.q_starts != nullptr
                                ? PackedRuns{given.q_starts, given.q_rows, queries}.find<WarpLanes>(
                                      number, sequences.count())
                                : PackedRuns::Place{number / most_tiles, number % most_tiles};
  Tile tile{};
  tile.sequence = sequences[index];
  tile.first_query = (run < 0 ? most_tiles : min(run, most_tiles)) * queries.value;
  tile.heads = {head, head + 1};
  return tile;
}

/// Calls visit(tile) for each tile that has rows, if only of padding. The CTAs take them in turn.
template <class Traits, class Visit>
ATTNJIT_INLINE void for_each_numbered_tile(const BackwardParams& params, Visit visit) {
  const Divisor& heads = params.forward.heads;
  ATTNJIT_NO_UNROLL
  for (int number = cta_index(); number < params.workspace.records * heads.value;
       number += cta_count()) {
    const Tile tile =
        numbered_tile<Traits>(params.forward, heads.quotient(number), heads.remainder(number));
    if (tile.first_query < tile.sequence.q_rows) visit(tile);
  }
}

}  // namespace attnjit::device
