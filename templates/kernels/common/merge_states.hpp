// Merges the caller's results over different keys. Neighbouring lanes share a row.
#pragma once

#include "abi/merge_states.hpp"
#include "arch/piece.hpp"
#include "attention/merged_state.hpp"

namespace attnjit::device::common {

using Params = MergeStatesParams;

/// Returns the row's LSE, if this lane has any column.
template <int Width>
ATTNJIT_INLINE float merge_row(const Params& params, int batch, int row, int head, int lane) {
  const auto offset = [&](const TensorRef& out, int column) {
    return out.offset(batch, row, head) + column * out.column_stride;
  };
  float lse = 0;
  for (int column = lane * Width; column < params.columns; column += params.row_lanes * Width) {
    MergedState<Width> merged;
    for (int i = 0; i < params.count; ++i) {
      const StateRef& part = params.parts[i];
      const auto piece =
          Piece<Width>::load(part.out.data, part.out.format, offset(part.out, column));
      MergedState<Width> state{{*part.lse.row<float>(batch, row, head), 1}};
      // A part that saw no key may hold anything.
      if (state.denominator.row_max == -infinity) continue;
      ATTNJIT_UNROLL
      for (int j = 0; j < Width; ++j) state.values[j] = piece.values[j];
      merged.add(state);
    }
    Piece<Width> piece;
    ATTNJIT_UNROLL
    for (int i = 0; i < Width; ++i) piece.values[i] = merged.value(i);
    const AnyTensorRef& out = params.merged.out;
    piece.store(out.data, out.format, offset(out, column));
    lse = merged.denominator.lse();
  }
  return lse;
}

template <class Traits>
ATTNJIT_INLINE void merge_states(const Params& params) {
  const int block_rows = Traits::threads / params.row_lanes;
  const int lane = thread_index() % params.row_lanes;
  const i64 rows = i64{params.batches} * params.rows * params.heads;
  for (i64 first = i64{cta_index()} * block_rows; first < rows;
       first += i64{cta_count()} * block_rows) {
    const i64 index = first + thread_index() / params.row_lanes;
    const auto head = static_cast<int>(index % params.heads);
    const auto row = static_cast<int>(index / params.heads % params.rows);
    const auto batch = static_cast<int>(index / params.heads / params.rows);
    float lse = 0;
    if (index < rows) {
      lse = params.aligned ? merge_row<8>(params, batch, row, head, lane)
                           : merge_row<1>(params, batch, row, head, lane);
    }
    sync_warp();  // The merged state may be one of the parts.
    if (index < rows && lane == 0 && params.merged.lse.data != nullptr)
      *params.merged.lse.row<float>(batch, row, head) = lse;
  }
}

}  // namespace attnjit::device::common
