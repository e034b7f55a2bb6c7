// Evaluates a call's element masks once for all heads, and only over the true lengths. It leaves a
// block mask of EvaluatedCells, and the bits of the partial ones.
#pragma once

#include "abi/evaluate_mask.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/block_iterator.hpp"
#include "attention/element_mask.hpp"
#include "attention/mask.hpp"
#include "attention/schedule/batch_cursor.hpp"

namespace attnjit::device::common {

using Params = EvaluateMaskParams;

/// A warp's lanes each settle a cell that needs no evaluation. Then they take the others together.
template <class Traits>
class MaskEvaluator {
  static constexpr int size = EvaluatedCell::size;
  static constexpr int words = size / 32;  ///< Of a row of bits.

 public:
  ATTNJIT_INLINE MaskEvaluator(const Params& params, int warp)
      : params_(params),
        mask_(params.evaluated),
        slot_(1 + warp * params.warp_slots),
        end_slot_(slot_ + params.warp_slots) {}

  /// A sequence's cells go to the warps in this many shares.
  ATTNJIT_INLINE int shares(const Sequence& sequence) const {
    const int cells = rows(sequence) * columns(sequence);
    return cells == 0 ? 0 : ceil_div(cells, params_.lanes) | 1;
  }

  /// Partial cells come in rows and columns. So a share has cells that lie far apart, by an odd
  /// step.
  ATTNJIT_INLINE void evaluate_share(const Sequence& sequence, int share) {
    const int index = share + min(lane_index(), params_.lanes) * shares(sequence);
    const int row = index / columns(sequence);
    const int column = index % columns(sequence);
    const bool exists = lane_index() < params_.lanes && row < rows(sequence);
    EvaluatedCell cell{exists ? known_kind(sequence, row, column) : Cell::hidden, 0};
    bool open = cell.kind == Cell::partial && !reaches_beyond(sequence, row, column);
    ATTNJIT_NO_UNROLL
    for (int lane = 0; (lane = first_lane(open)) >= 0; open &= lane_index() != lane) {
      const EvaluatedCell found = evaluate(sequence, shuffle(row, lane), shuffle(column, lane));
      if (lane_index() == lane) cell = found;
    }
    if (exists) CellRow::of<Traits>(mask_, sequence, row, 0).evaluated(column) = cell;
  }

 private:
  ATTNJIT_INLINE int rows(const Sequence& sequence) const {
    return min(ceil_div(sequence.q_len, size), mask_.rows);
  }
  ATTNJIT_INLINE int columns(const Sequence& sequence) const {
    return min(ceil_div(sequence.kv_len, size), mask_.columns);
  }

  /// The last row and column stand for all beyond them, which is left to the main kernel.
  ATTNJIT_INLINE bool reaches_beyond(const Sequence& sequence, int row, int column) const {
    return (row + 1 == mask_.rows && sequence.q_len > mask_.rows * size) ||
           (column + 1 == mask_.columns && sequence.kv_len > mask_.columns * size);
  }

  /// What the interval masks and the caller's block mask say. A cell lies in just one of its cells.
  ATTNJIT_INLINE Cell known_kind(const Sequence& sequence, int row, int column) const {
    if (reaches_beyond(sequence, row, column)) return Cell::partial;
    const int query = row * size;
    const int key = column * size;
    if (!Mask<Traits>(params_.forward.mask, sequence)
             .visible_to_any(query, min(query + size, sequence.q_len) - 1)
             .meets({key, key + size}))
      return Cell::hidden;
    if (mask_.derived) return Cell::partial;
    const BlockMaskParams& given = params_.forward.block_mask;
    const Cell cell = CellRow::of<Traits>(given, sequence, CellRow::row_of(given, query),
                                          0)[CellRow::column_of(given, key)];
    return cell == Cell::hidden || cell == Cell::full ? cell : Cell::partial;
  }

  /// Evaluates `Count` words of bits from a query and a key on, whose loads are in flight together.
  /// The lanes get them in turn. Scores past the sequence's end repeat its last ones, so they
  /// change no cell's kind.
  template <int Count>
  ATTNJIT_INLINE u32 own_word(const Sequence& sequence, int first_query, int first_key) const {
    bool keeps[Count];
    ATTNJIT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const int query = min(first_query + i / words, sequence.q_len - 1);
      const int key = min(first_key + i % words * 32 + lane_index(), sequence.kv_len - 1);
      keeps[i] = elements_keep<Traits>(params_.forward, sequence, query, 0, key);
    }
    u32 own = 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < Count; ++i) {
      const u32 word = ballot(keeps[i]);
      if (lane_index() % Count == i) own = word;
    }
    return own;
  }

  ATTNJIT_INLINE EvaluatedCell evaluate(const Sequence& sequence, int row, int column) {
    CellBits& bits = mask_.bits[slot_ < end_slot_ ? slot_ : 0];
    const bool rows_are_alike = masks_only_keys<Traits>(params_.forward);
    u32 own = rows_are_alike ? own_word<words>(sequence, 0, column * size) : 0;
    u32 any = 0;
    u32 all = ~0U;
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < size; first += warp_lanes / words) {
      if (!rows_are_alike) own = own_word<warp_lanes>(sequence, row * size + first, column * size);
      any |= own;
      all &= own;
      bits.words[first + lane_index() / words][lane_index() % words] = own;
    }
    if (!any_lane(any != 0)) return {Cell::hidden, 0};
    if (!any_lane(all != ~0U)) return {Cell::full, 0};
    return {Cell::partial, static_cast<u16>(slot_ < end_slot_ ? slot_++ : 0)};
  }

  const Params& params_;
  const BlockMaskParams& mask_;
  int slot_;  ///< The next that is free.
  int end_slot_;
};

template <class Traits>
ATTNJIT_INLINE void evaluate_mask(const Params& params) {
  static_assert(warp_lanes == 32);
  constexpr int warps = Traits::threads / warp_lanes;
  wait_for_previous_kernel();
  let_next_kernel_start();
  const int warp = cta_index() * warps + warp_index();
  MaskEvaluator<Traits> evaluator(params, warp);
  BatchCursor<Traits, WarpLanes> cursor(params.forward);
  ATTNJIT_NO_UNROLL
  for (int share = warp;; share += cta_count() * warps) {
    const auto [sequence, own_share] =
        cursor.find(share, [&](const Sequence& each) { return evaluator.shares(each); });
    if (own_share < 0) return;
    evaluator.evaluate_share(sequence, own_share);
  }
}

}  // namespace attnjit::device::common
