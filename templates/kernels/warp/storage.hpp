// The shared memory of a CTA.
#pragma once

#include "attention/partials.hpp"
#include "attention/schedule/chunks.hpp"
#include "kernels/warp/layout.hpp"

namespace attnjit::device::warp {

/// The shares of a sum, whose terms `Sharers` neighbouring warps have divided. A barrier comes
/// between the two calls.
template <class Layout, int Threads, int Sharers>
class Shares {
  using Sums = Fragment<Layout>;

 public:
  ATTNJIT_INLINE void put(const Sums& own) {
    ATTNJIT_UNROLL
    for (int i = 0; i < Sums::size; i += 4) {
      const float* four = own.values + i;
      pieces_[i / 4][thread_index()] = {{four[0], four[1], four[2], four[3]}};
    }
  }

  /// Each warp adds them in the same order, and so gets the same bits.
  ATTNJIT_INLINE Sums sum() const {
    const int first = thread_index() / (Sharers * warp_lanes) * Sharers * warp_lanes + lane_index();
    Sums all;
    ATTNJIT_UNROLL
    for (int i = 0; i < Sums::size; i += 4) {
      ATTNJIT_UNROLL
      for (int warp = 0; warp < Sharers; ++warp) {
        const Floats<4> piece = pieces_[i / 4][first + warp * warp_lanes];
        ATTNJIT_UNROLL
        for (int j = 0; j < 4; ++j)
          all.values[i + j] = warp == 0 ? piece.at[j] : all.values[i + j] + piece.at[j];
      }
    }
    return all;
  }

 private:
  Floats<4> pieces_[Sums::size / 4][Threads];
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

  using ScoreShares = Shares<ScoreLayout<Traits>, Traits::threads, Traits::column_warps>;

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
  Choose<Traits::splits_terms, ScoreShares, char> shares;
  Keys k;
  Choose<Traits::holds_queries, InTurn, Apart> rest;
};

}  // namespace attnjit::device::warp
