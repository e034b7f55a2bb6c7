// The shared memory of a CTA.
#pragma once

#include "attention/schedule/chunks.hpp"
#include "kernels/warp/layout.hpp"

namespace attnjit::device::warp {

template <class Traits>
struct Storage {
  using QkUnit = typename Traits::QkUnit;
  static constexpr int terms = round_up(Traits::head_dim, QkUnit::score_depth);
  static constexpr int columns = Traits::column_warps * Traits::tile_columns;

  using Queries = PaddedTile<QkUnit, Traits::stages_queries ? Traits::tile_rows : 1, terms>;
  using Keys =
      PaddedTile<QkUnit, Traits::block_keys, Traits::values_in_keys ? max(terms, columns) : terms>;
  /// If V is part of K, this buffer takes every second block of K.
  using Values = Choose<Traits::values_in_keys, Keys,
                        PaddedTile<typename Traits::PvUnit, Traits::block_keys, columns>>;

  struct Apart {
    Queries q;
    Values v;
  };
  /// Once Q is in registers, V takes its place.
  union InTurn {
    Queries q;
    Values v;
  };

  // The tile and the schedule's state are kept here, where they take no registers.
  Tile tile;
  int tile_number;
  ChunkCursor chunks;
  Keys k;
  Choose<Traits::holds_queries, InTurn, Apart> rest;
};

}  // namespace attnjit::device::warp
