// Clears the gradients that a backward kernel adds to, and the rows of those that it leaves out.
#pragma once

#include "abi/backward.hpp"
#include "arch/piece.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/schedule/search.hpp"
#include "attention/tile.hpp"

namespace attnjit::device::common {

/// The CTAs that share some work, and this one's place among them.
struct Team {
  int rank = cta_index();
  int size = cta_count();
};

/// Clears these rows in every batch. Neighbouring lanes share a row, in pieces of `Width` elements.
template <class Traits, class Element, int Width>
ATTNJIT_INLINE void clear(const Region& region, Interval rows, Team team = {}) {
  constexpr int row_lanes = 8;
  constexpr int cta_rows = Traits::threads / row_lanes;
  const int count = rows.end - rows.begin;
  const i64 all = i64{region.batches} * count * region.heads;
  ATTNJIT_NO_UNROLL
  for (i64 index = i64{team.rank} * cta_rows + thread_index() / row_lanes; index < all;
       index += i64{team.size} * cta_rows) {
    const i64 token = index / region.heads;
    const i64 first =
        region.offset(token / count, rows.begin + token % count, index % region.heads);
    ATTNJIT_NO_UNROLL
    for (int column = thread_index() % row_lanes * Width; column < region.columns;
         column += row_lanes * Width)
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

template <class Traits, int Width>
ATTNJIT_INLINE void clear_unwritten_queries(const BackwardParams& params) {
  int end = params.d_q.rows;
  if (!params.clears_d_q) {
    // No tile covers the rows before the first sequence.
    const int* starts = params.forward.sequences.q_starts;
    end = starts == nullptr ? 0 : clamp(starts[0], 0, end);
  }
  clear<Traits, typename Traits::Element, Width>(params.d_q, {0, end});
}

/// Packed keys are nearly all written, so only those around and between the sequences are cleared.
template <class Traits, int Width>
ATTNJIT_INLINE void clear_unwritten_keys(const BackwardParams& params) {
  constexpr Divisor cta_keys{.value = 64, .multiplier = 1, .shift = 6};  // Only the host has of().
  const SequenceParams& given = params.forward.sequences;
  const int all = params.d_k.rows;
  const auto clear_keys = [&](Interval rows, Team team) {
    clear<Traits, typename Traits::Element, Width>(params.d_k, rows, team);
    clear<Traits, typename Traits::Element, Width>(params.d_v, rows, team);
  };
  if (params.clears_d_kv) return clear_keys({0, all}, {});
  if constexpr (Traits::device_lengths) {
    const PackedRuns runs{given.kv_starts, all, cta_keys};
    clear_keys({0, runs.start(0)}, {});
    clear_keys({runs.start(given.batch), all}, {});
    const int count = given.batch == 0 ? 0 : runs.first_number(given.batch);
    ATTNJIT_NO_UNROLL
    for (int number = cta_index(); number < count; number += cta_count()) {
      const auto [index, run] = runs.find<WarpLanes>(number, given.batch);
      const Sequence sequence = Sequences<Traits>(params.forward)[index];
      const int first = sequence.kv.row + run * cta_keys.value;
      const Interval unused{max(first, sequence.kv.row + sequence.kv_len),
                            min(first + cta_keys.value, runs.start(index + 1))};
      if (unused.begin < unused.end) clear_keys(unused, {0, 1});
    }
  }
}

}  // namespace attnjit::device::common
