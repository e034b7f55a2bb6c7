// The shared memory of a CTA.
#pragma once

#include "attention/schedule/chunks.hpp"
#include "kernels/warp/layout.hpp"

namespace attnjit::device::warp {

/// The shares of S that warps with the same rows have summed. A barrier comes between the two
/// calls.
template <class Traits>
class ScoreShares {
  using Scores = Fragment<ScoreLayout<Traits>>;

 public:
  ATTNJIT_INLINE void put(const Scores& s) {
    ATTNJIT_UNROLL
    for (int i = 0; i < s.size; ++i) values_[i][thread_index()] = s.values[i];
  }

  /// Each warp adds them in the same order, and so gets the same bits.
  ATTNJIT_INLINE Scores sum() const {
    constexpr int sharers = Traits::column_warps;
    const int first = Warps<Traits>::own() / sharers * sharers * warp_lanes + lane_index();
    Scores s{};
    ATTNJIT_UNROLL
    for (int i = 0; i < s.size; ++i) {
      ATTNJIT_UNROLL
      for (int warp = 0; warp < sharers; ++warp)
        s.values[i] += values_[i][first + warp * warp_lanes];
    }
    return s;
  }

 private:
  float values_[Scores::size][Traits::threads];
};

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
  Choose<Traits::splits_terms, ScoreShares<Traits>, char> shares;
  Keys k;
  Choose<Traits::holds_queries, InTurn, Apart> rest;
};

}  // namespace attnjit::device::warp
