// Runs before the main backward kernel. It works out each query's delta and its LSE in base 2, and
// clears whatever the main kernel adds to or leaves out.
#pragma once

#include "arch/piece.hpp"
#include "arch/row_lanes.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/backward/key_schedule.hpp"
#include "attention/backward/records.hpp"
#include "attention/schedule/ragged.hpp"

namespace attnjit::device::common {

using Params = BackwardParams;

/// Neighbouring lanes share a row, in pieces of `Width` elements.
inline constexpr int lanes_in_row = 8;

template <class Traits, class Element, int Width>
ATTNJIT_INLINE void clear(const Region& region) {
  constexpr int block_rows = Traits::threads / lanes_in_row;
  const i64 rows = i64{region.batches} * region.rows * region.heads;
  for (i64 index = i64{cta_index()} * block_rows + thread_index() / lanes_in_row; index < rows;
       index += i64{cta_count()} * block_rows) {
    const i64 token = index / region.heads;
    const i64 first = region.offset(token / region.rows, token % region.rows, index % region.heads);
    for (int column = thread_index() % lanes_in_row * Width; column < region.columns;
         column += lanes_in_row * Width)
      Piece<Width>{}.template store_as<Element>(region.data, first + column * region.column_stride);
  }
}

template <class Traits>
ATTNJIT_INLINE void clear(const InputGradient& gradient) {
  ATTNJIT_NO_UNROLL
  for (i64 index = i64{cta_index()} * Traits::threads + thread_index();
       index < i64{gradient.elements}; index += i64{cta_count()} * Traits::threads)
    gradient.data[index] = 0;
}

/// This lane's part of delta = dO . O, which equals the row's sum of P * dP.
template <class Traits, int Width>
ATTNJIT_INLINE float lane_delta(const Params& params, const Row& row) {
  using Element = typename Traits::Element;
  const auto load = [&](const TensorRef& tensor, int column) {
    return Piece<Width>::template load_as<Element>(row.address<Element>(tensor),
                                                   column * tensor.column_stride);
  };
  float sum = 0;
  for (int first = 0; first < Traits::v_head_dim; first += lanes_in_row * Width) {
    const int column = first + thread_index() % lanes_in_row * Width;
    if (column >= Traits::v_head_dim) break;
    const Piece<Width> out = load(params.forward.out, column);
    const Piece<Width> d_out = load(params.d_out, column);
    ATTNJIT_UNROLL
    for (int i = 0; i < Width; ++i) sum = fma(out.values[i], d_out.values[i], sum);
  }
  return sum;
}

/// From here down an LSE has no digits left for the row's sum, so P cannot be recomputed. Such a
/// row lies wholly under a bias that stands for a mask, and counts as one that sees no key.
inline constexpr float lowest_lse = -0x1p23F;

template <class Traits, int Width>
ATTNJIT_INLINE void start_row(const Params& params, const Tile& tile, const Record& record,
                              int index) {
  const ForwardParams& forward = params.forward;
  const Row row(tile, forward.packing, index);
  const float lse = row.is_query() ? *row.address<float>(forward.lse) : -infinity;
  float delta =
      RowLanes<lanes_in_row>::row_sum(row.is_query() ? lane_delta<Traits, Width>(params, row) : 0);
  if (thread_index() % lanes_in_row != 0) return;
  if (row.is_query() && params.d_lse.data != nullptr) delta -= *row.address<float>(params.d_lse);
  const bool blind = lse <= lowest_lse;
  record.lse_log2()[index] = blind ? infinity : lse * log2_e;
  record.deltas()[index] = blind ? 0 : delta;
}

template <class Traits, int Width>
ATTNJIT_INLINE void start_record(const Params& params, const Tile& tile) {
  const Record record(params, tile);
  const ForwardParams& forward = params.forward;
  for (int index = thread_index() / lanes_in_row; index < forward.packing.queries;
       index += Traits::threads / lanes_in_row)
    start_row<Traits, Width>(params, tile, record, index);
  if (params.workspace.dq_accum == nullptr || !is_in_round<Traits>(params.round, tile.sequence))
    return;
  if (thread_index() == 0) *record.semaphore() = 0;
  if (!params.workspace.clears_dq_accum) return;
  for (int i = 4 * thread_index(); i < params.workspace.dq_accum_floats; i += 4 * Traits::threads)
    Piece<4>{}.store_as<float>(record.dq_accum(), i);
}

/// Where each head of a sequence is one small tile, a CTA would spend more on finding a tile than
/// on its rows. So the lanes go through the rows of all tiles. No such call has an accumulator of
/// dQ.
template <class Traits, int Width>
ATTNJIT_INLINE void start_short_records(const Params& params) {
  constexpr int block_rows = Traits::threads / lanes_in_row;
  const ForwardParams& forward = params.forward;
  const Sequences<Traits> sequences(forward);
  const int rows = forward.packing.queries;
  const int shift = rows / 32 + 4;  // A tile has 16, 32 or 64 rows.
  const i64 end = i64{sequences.count()} * forward.heads.value * rows;
  ATTNJIT_NO_UNROLL
  for (i64 at = i64{cta_index()} * block_rows + thread_index() / lanes_in_row; at < end;
       at += i64{cta_count()} * block_rows) {
    const int number = static_cast<int>(at >> shift);
    const int head = forward.heads.remainder(number);
    Tile tile{};
    tile.sequence = sequences[forward.heads.quotient(number)];
    tile.heads = {head, head + 1};
    start_row<Traits, Width>(params, tile, Record(params, tile), static_cast<int>(at & (rows - 1)));
  }
}

template <class Traits, int Width>
ATTNJIT_INLINE void preprocess_in_pieces(const Params& params) {
  using Element = typename Traits::Element;
  Region unwritten = params.d_q;
  if (!params.clears_d_q) {
    // No tile covers the rows before the first sequence.
    const int* starts = params.forward.sequences.q_starts;
    unwritten.rows = starts == nullptr ? 0 : clamp(starts[0], 0, unwritten.rows);
  }
  clear<Traits, Element, Width>(unwritten);
  if (params.clears_d_kv) {
    clear<Traits, Element, Width>(params.d_k);
    clear<Traits, Element, Width>(params.d_v);
  }
  if (params.forward.sequences.q_rows == 0) return;
  if constexpr (Traits::one_block) return start_short_records<Traits, Width>(params);
  RaggedSchedule<Traits, WarpLanes> schedule(params.forward);
  ATTNJIT_NO_UNROLL
  for (int number = cta_index();; number += cta_count()) {
    const Tile tile = schedule.tile(number);
    if (tile.is_end()) return;
    if (Record::exists(tile)) start_record<Traits, Width>(params, tile);
  }
}

template <class Traits>
ATTNJIT_INLINE void backward_preprocess(const Params& params) {
  if (cta_index() == 0 && thread_index() == 0) *params.forward.schedule.counter = 0;
  if (params.d_bias.data != nullptr) clear<Traits, float, 1>(params.d_bias);
  for (const InputGradient& gradient : params.d_mod_inputs) clear<Traits>(gradient);
  if (params.aligned) {
    preprocess_in_pieces<Traits, 8>(params);
  } else {
    preprocess_in_pieces<Traits, 1>(params);
  }
}

}  // namespace attnjit::device::common
