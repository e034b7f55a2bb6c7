// Runs after a backward kernel that splits its sums. It adds each key's partial dK and dV in the
// order of their parts, and rounds them.
#pragma once

#include "arch/piece.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/backward/key_schedule.hpp"

namespace attnjit::device::common {

using Params = BackwardParams;

template <class Traits, int Columns>
ATTNJIT_INLINE void sum_parts(const Params& params, const KeyTile& tile, const TensorRef& partials,
                              const Region& gradient) {
  constexpr int width = 8;
  constexpr int pieces = Columns / width;
  const Origin origin = tile.sequence.kv;
  const int head = tile.kv_head - params.round.first_kv_head;
  const int first = tile.block * Traits::block_keys;
  const int rows = min(tile.sequence.kv_len - first, Traits::block_keys);
  for (int index = thread_index(); index < rows * pieces; index += Traits::threads) {
    const int row = origin.row + first + index / pieces;
    const int column = index % pieces * width;
    Piece<width> sum{};
    for (int part = 0; part < params.split.parts.value; ++part) {
      const auto term = Piece<width>::load_as<float>(
          partials.row<float>(part * gradient.batches + origin.batch, row, head), column);
      ATTNJIT_UNROLL
      for (int i = 0; i < width; ++i) sum.values[i] += term.values[i];
    }
    sum.store_as<typename Traits::Element>(
        gradient.data, gradient.offset(origin.batch, row, tile.kv_head) + column);
  }
}

template <class Traits>
ATTNJIT_INLINE void sum_dkv(const Params& params) {
  KeySchedule<Traits, WarpLanes> schedule(params);
  ATTNJIT_NO_UNROLL
  for (int number = cta_index();; number += cta_count()) {
    const KeyTile tile = schedule.tile(number);
    if (tile.is_end()) return;
    sum_parts<Traits, Traits::head_dim>(params, tile, params.split.d_k, params.d_k);
    sum_parts<Traits, Traits::v_head_dim>(params, tile, params.split.d_v, params.d_v);
  }
}

}  // namespace attnjit::device::common
