// Runs after the Hopper backward kernel, and scales and rounds its fp32 accumulator into dQ.
#pragma once

#include "arch/piece.hpp"
#include "attention/backward/key_schedule.hpp"
#include "kernels/backward/numbered_tiles.hpp"
#include "kernels/hopper/backward/layout.hpp"

namespace attnjit::device::hopper {

using Params = BackwardParams;

/// Null if no block of keys has added to the tile.
ATTNJIT_INLINE const float* dq_accum_of(const Params& params, const Tile& tile) {
  if (!Record::exists(tile)) return nullptr;
  const Record record(params, tile);
  return params.workspace.clears_dq_accum || *record.semaphore() > 0 ? record.dq_accum() : nullptr;
}

/// Each thread reads the places that the consumer thread of the same index added to.
template <class Traits>
ATTNJIT_INLINE void write_dq(const Params& params, const Tile& tile) {
  using Layout = DqLayout<Traits>;
  Fragment<Layout> d_q{};
  const int rows = tile.sequence.q_rows - tile.first_query;
  if (const float* dq_accum = Layout::first_row() < rows ? dq_accum_of(params, tile) : nullptr) {
    const int warp = thread_index() / warp_lanes;
    dq_accum += DqAccumPlaces<Traits>::first(warp, lane_index());
    ATTNJIT_UNROLL
    for (int i = 0; i < d_q.size; i += 4) {
      if (!DqAccumPlaces<Traits>::has(warp, i)) break;
      const auto four = Piece<4>::load_as<float>(dq_accum, i64{i} * warp_lanes);
      ATTNJIT_UNROLL
      for (int j = 0; j < 4; ++j) d_q.values[i + j] = four.values[j] * params.scale;
    }
  }
  Layout::template store<Traits::head_dim>(d_q.values, rows, [&](int row) {
    return Row(tile, params.forward.packing, row).address<typename Traits::Element>(params.d_q);
  });
}

/// In a transposed record, four neighbouring floats are two queries at two columns that are eight
/// apart. So a thread takes a patch of two queries and 16 columns, from eight lanes' places.
template <class Traits>
ATTNJIT_INLINE void write_transposed_dq(const Params& params, const Tile& tile) {
  using Element = typename Traits::Element;
  constexpr int stretches = ceil_div(Traits::head_dim, 16);
  const float* dq_accum = dq_accum_of(params, tile);
  ATTNJIT_NO_UNROLL
  for (int patch = thread_index(); patch < Traits::tile_rows / 2 * stretches;
       patch += Traits::threads) {
    const int pair = patch % 4;
    const int stretch = patch / 4 % stretches;
    const int octet = patch / 4 / stretches;
    if (8 * octet >= tile.sequence.q_rows - tile.first_query) return;
    Piece<8> pieces[4] = {};  // By half of the columns, then by query.
    ATTNJIT_UNROLL
    for (int column = 0; column < 8 && dq_accum != nullptr; ++column) {
      const int place =
          transposed_dq_place<Traits>(stretch, octet * warp_lanes + 4 * column + pair);
      const auto four = Piece<4>::load_as<float>(dq_accum, place);
      ATTNJIT_UNROLL
      for (int i = 0; i < 4; ++i) pieces[i].values[column] = four.values[i] * params.scale;
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = 8 * octet + 2 * pair + i % 2;
      const int column = 16 * stretch + i / 2 * 8;
      if (row >= tile.sequence.q_rows - tile.first_query || column >= Traits::head_dim) continue;
      const Row query(tile, params.forward.packing, row);
      pieces[i].template store_as<Element>(query.address<Element>(params.d_q), column);
    }
  }
}

template <class Traits>
ATTNJIT_INLINE void backward_postprocess(const Params& params) {
  static_assert(Traits::threads == consumer_threads);
  let_next_kernel_start();
  wait_for_previous_kernel();
  for_each_numbered_tile<Traits>(params, [&](const Tile& tile) {
    if (!is_in_round<Traits>(params.round, tile.sequence)) return;
    if constexpr (Traits::staggered) {
      write_transposed_dq<Traits>(params, tile);
    } else {
      write_dq<Traits>(params, tile);
    }
  });
}

}  // namespace attnjit::device::hopper
