// Derives a block mask from a call's element masks. One warp classifies each cell.
#pragma once

#include "arch/gpu.hpp"
#include "attention/element_mask.hpp"
#include "attention/mask.hpp"

namespace attnjit::device::common {

using Params = ForwardParams;

/// Finds whether the element masks hide all, some or none of a cell, over all the sequences and
/// heads that share it.
template <class Traits>
class CellClassifier {
 public:
  ATTNJIT_INLINE CellClassifier(const Params& params, int row, int column)
      : params_(params), row_(row), column_(column) {}

  ATTNJIT_INLINE void scan(const Sequence& sequence, int head) {
    const BlockMaskParams& mask = params_.block_mask;
    const Interval queries = span(row_, mask.rows, mask.queries.value, sequence.q_len);
    const Interval keys = span(column_, mask.columns, mask.keys.value, sequence.kv_len);
    if (queries.begin >= queries.end || !within_intervals(sequence, queries, keys)) return;
    constexpr int batch = 8;  // Rows whose loads are in flight together.
    const int end = masks_only_keys<Traits>(params_) ? queries.begin + 1 : queries.end;
    for (int first = queries.begin; first < end && !(kept_ && hidden_); first += batch) {
      bool kept = kept_;
      bool hidden = hidden_;
      for (int key = keys.begin + lane_index(); key < keys.end; key += warp_lanes) {
        ATTNJIT_UNROLL
        for (int i = 0; i < batch; ++i) {
          const int query = min(first + i, end - 1);
          const bool keeps = elements_keep<Traits>(params_, sequence, query, head, key);
          kept |= keeps;
          hidden |= !keeps;
        }
      }
      kept_ = any_lane(kept);
      hidden_ = any_lane(hidden);
    }
  }

  ATTNJIT_INLINE Cell cell() const {
    if (!kept_) return Cell::hidden;
    return hidden_ ? Cell::partial : Cell::full;
  }

 private:
  ATTNJIT_INLINE static Interval span(int index, int count, int size, int length) {
    const int begin = static_cast<int>(min<i64>(i64{index} * size, length));
    return {begin, index == count - 1 ? length : begin + min(size, length - begin)};
  }

  ATTNJIT_INLINE bool within_intervals(const Sequence& sequence, Interval queries,
                                       Interval keys) const {
    return Mask<Traits>(params_.mask, sequence)
        .visible_to_any(queries.begin, queries.end - 1)
        .meets(keys);
  }

  const Params& params_;
  int row_;
  int column_;
  bool kept_ = false;
  bool hidden_ = false;
};

template <class Traits>
ATTNJIT_INLINE void derive_block_mask(const Params& params) {
  constexpr int warps = Traits::threads / warp_lanes;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const BlockMaskParams& mask = params.block_mask;
  const Sequences<Traits> sequences(params);
  const int cells = mask.batches * mask.heads * mask.rows * mask.columns;
  for (int index = cta_index() * warps + warp_index(); index < cells;
       index += cta_count() * warps) {
    const int column = index % mask.columns;
    const int row = index / mask.columns % mask.rows;
    const int head = index / mask.columns / mask.rows % mask.heads;
    const int batch = index / mask.columns / mask.rows / mask.heads;
    const int batch_end = mask.batches == 1 ? params.sequences.batch : batch + 1;
    const int head_end = mask.heads == 1 ? mask.distinct_heads : head + 1;
    CellClassifier<Traits> classifier(params, row, column);
    for (int b = batch; b < batch_end; ++b) {
      const Sequence sequence = sequences[b];
      ATTNJIT_NO_UNROLL
      for (int h = head; h < head_end; ++h) classifier.scan(sequence, h);
    }
    if (lane_index() == 0)
      mask.cells.row<Cell>(batch, row, head)[column * mask.cells.column_stride] = classifier.cell();
  }
}

}  // namespace attnjit::device::common
