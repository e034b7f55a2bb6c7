// What a kernel knows about one sequence of the batch. Whatever device memory says, the result
// stays inside the tensors.
#pragma once

#include "abi/forward.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

ATTNJIT_INLINE void report(const ForwardParams& params, Fault fault) {
  if (params.sequences.fault != nullptr) *params.sequences.fault = static_cast<int>(fault);
}

/// Where a sequence's rows begin in a [batch, row, head, column] tensor.
struct Origin {
  int batch;
  int row;

  bool operator==(const Origin&) const = default;
};

struct Sequence {
  int index;
  Origin q;
  /// With pages, `row` is where the sequence begins in the page table. With key lists, these are
  /// the KV head and the keys of its first list.
  Origin kv;
  /// Rows from `q_len` on are padding, and are written as rows that see no key. In the Sequence of
  /// a Tile, this may be cut off at the tile's end.
  int q_rows;
  int q_len;
  int kv_len;
  int offset;  ///< Query i stands at key position i + offset. With key lists, at that slot.
  int prefix;

  bool operator==(const Sequence&) const = default;
};

/// Unless it `Reports` faults, it may read lengths that an earlier kernel has yet to write.
template <class Traits, bool Reports = true>
class Sequences {
 public:
  ATTNJIT_INLINE explicit Sequences(const ForwardParams& params)
      : params_(params), given_(params.sequences) {}

  /// The rows after the last sequence of a ragged batch count as one more, all padding.
  ATTNJIT_INLINE int count() const {
    return given_.batch + (Traits::device_lengths && given_.q_starts != nullptr ? 1 : 0);
  }

  ATTNJIT_INLINE Sequence operator[](int index) const {
    Sequence s{index,         {index, 0},     {index, 0},    given_.q_rows,
               given_.q_rows, given_.kv_rows, given_.offset, given_.prefix};
    if constexpr (Traits::device_lengths) {
      if (index == given_.batch) {
        const int start = checked(given_.q_starts[index], 0, given_.q_rows);
        return {0, {0, start}, {0, 0}, given_.q_rows - start, 0, 0, 0, 0};
      }
      read_lengths(s);
      if (s.q_len == 0) s.kv_len = 0;  // Its pages may be gone.
      check_tensors_cover(s);
      if (given_.offsets != nullptr)
        s.offset = clamp(given_.offsets[index], -max_offset, max_offset);
      if (given_.prefixes != nullptr) s.prefix = given_.prefixes[index];
    }
    if (given_.bottom_right) s.offset = s.kv_len - s.q_len;
    s.prefix = clamp(s.prefix, 0, s.kv_len);
    return s;
  }

  /// Reports a sequence that is longer than a bias, a mask or the descales.
  ATTNJIT_INLINE void check_tensors_cover(const Sequence& s) const {
    const ElementMaskParams& elements = params_.elements;
    const BlockMaskParams& blocks = params_.block_mask;
    if constexpr (Traits::biased) {
      require_covered(s.q_len, params_.score.bias_queries);
      require_covered(s.kv_len, params_.score.bias_keys);
    }
    if constexpr (Traits::bool_mask) {
      require_covered(s.q_len, elements.boolean_queries);
      require_covered(s.kv_len, elements.boolean_keys);
    }
    if constexpr (Traits::packed_mask) {
      require(s.q_len - 1 <= elements.last_packed_query);
      require((s.kv_len - 1) / 32 <= elements.last_packed_word);
    }
    if (Traits::sparse && !blocks.derived) {
      require(s.q_len <= i64{blocks.rows} * blocks.queries.value);
      require(s.kv_len <= i64{blocks.columns} * blocks.keys.value);
    }
    if (Traits::bit_mask && elements.bit_starts != nullptr) {
      int bytes = elements.bit_bytes;
      slice(elements.bit_starts, s.index, bytes);
      require(i64{s.q_len} * s.kv_len <= i64{8} * bytes);
    }
    if constexpr (Traits::block_descales) {
      const DescaleParams& descales = params_.descales;
      require(s.q_len <= i64{descales.q.blocks} * descales.q.rows.value);
      require(s.kv_len <= i64{descales.k.blocks} * descales.k.rows.value);
    }
    if constexpr (Traits::tree) require(s.q_len <= i64{32} * params_.tree.words);
  }

  /// Tells whether any sequence read so far had to be clamped.
  ATTNJIT_INLINE bool faulted() const { return faulted_; }

 private:
  static constexpr int max_offset = (1 << 30) - 1;

  ATTNJIT_INLINE void require(bool holds) const {
    if (holds) return;
    if constexpr (Reports) report(params_, Fault::length);
    faulted_ = true;
  }

  ATTNJIT_INLINE int checked(i64 value, int low, int high) const {
    require(value >= low && value <= high);
    return value < low ? low : static_cast<int>(min<i64>(value, high));
  }

  /// An extent of 1 is broadcast.
  ATTNJIT_INLINE void require_covered(int length, int extent) const {
    require(extent == 1 || length <= extent);
  }

  /// Narrows `rows` to one sequence's part of them.
  ATTNJIT_INLINE Origin slice(const int* starts, int index, int& rows) const {
    const int begin = starts[index];
    const int end = starts[index + 1];
    const int first = checked(begin, 0, rows);
    rows = checked(end, first, rows) - first;
    return {0, first};
  }

  ATTNJIT_INLINE void read_lengths(Sequence& s) const {
    // Read ahead of the checks, so that these loads are in flight with the others.
    const int q_used = given_.q_lengths != nullptr ? given_.q_lengths[s.index] : 0;
    const i64 kv_used = given_.kv_lengths != nullptr ? given_.kv_lengths[s.index] : 0;
    if (given_.q_starts != nullptr) s.q = slice(given_.q_starts, s.index, s.q_rows);
    s.q_len = given_.q_lengths != nullptr ? checked(q_used, 0, s.q_rows) : s.q_rows;
    if (given_.widened != nullptr) {
      read_widened(s);
      if (given_.takes_widened) return;
    }
    if constexpr (Traits::paged) {
      read_pages(s);
      if (given_.kv_starts != nullptr) {
        int keys = max_offset;
        slice(given_.kv_starts, s.index, keys);
        s.kv_len = checked(keys, 0, s.kv_len);
      }
    } else if (given_.kv_starts != nullptr) {
      s.kv = slice(given_.kv_starts, s.index, s.kv_len);
    }
    if (given_.kv_lengths != nullptr)
      s.kv_len = checked(kv_used + given_.kv_length_offset, 0, s.kv_len);
    if constexpr (!Traits::paged) read_place_in_cache(s);
  }

  /// A sequence that is left to another kernel has no rows in this one.
  ATTNJIT_INLINE void read_widened(Sequence& s) const {
    const WidenedKeys keys = given_.widened[s.index];
    if ((keys.first >= 0) != given_.takes_widened) s.q_rows = s.q_len = 0;
    if (!given_.takes_widened) return;
    s.kv = {0, max(keys.first, 0)};
    s.kv_len = keys.count;
  }

  ATTNJIT_INLINE void read_place_in_cache(Sequence& s) const {
    if (given_.kv_batches != nullptr)
      s.kv.batch = checked(given_.kv_batches[s.index], 0, given_.kv_batch - 1);
    if (given_.kv_pads != nullptr) {
      s.kv.row = checked(given_.kv_pads[s.index], 0, s.kv_len);
      s.kv_len -= s.kv.row;
    }
  }

  ATTNJIT_INLINE void read_pages(Sequence& s) const {
    const PageParams& pages = params_.pages;
    int count = pages.table_width;
    s.kv = pages.starts != nullptr ? slice(pages.starts, s.index, count)
                                   : Origin{0, s.index * pages.table_stride};
    const i64 capacity = i64{count} * pages.size.value;
    s.kv_len = capacity < max_offset ? static_cast<int>(capacity) : max_offset;
    if (pages.last_lengths != nullptr && count > 0) {
      s.kv_len -= pages.size.value - checked(pages.last_lengths[s.index], 0, pages.size.value);
    }
  }

  const ForwardParams& params_;
  const SequenceParams& given_;
  mutable bool faulted_ = false;
};

}  // namespace attnjit::device
