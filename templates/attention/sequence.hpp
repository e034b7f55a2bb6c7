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
};

struct Sequence {
  int index;
  Origin q;
  Origin kv;   ///< With pages, `row` is where the sequence begins in the page table.
  int q_rows;  ///< Those from q_len on are padding, and are written as rows that see no key.
  int q_len;
  int kv_len;
  int offset;  ///< Query i stands at key position i + offset.
  int prefix;
};

template <class Traits>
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
      if constexpr (Traits::biased) check_bias_covers(s);
      if (given_.offsets != nullptr)
        s.offset = clamp(given_.offsets[index], -max_offset, max_offset);
      if (given_.prefixes != nullptr) s.prefix = given_.prefixes[index];
    }
    if (given_.bottom_right) s.offset = s.kv_len - s.q_len;
    s.prefix = clamp(s.prefix, 0, s.kv_len);
    return s;
  }

 private:
  static constexpr int max_offset = (1 << 30) - 1;

  ATTNJIT_INLINE int checked(int value, int low, int high) const {
    if (value < low || value > high) report(params_, Fault::length);
    return clamp(value, low, high);
  }

  ATTNJIT_INLINE void check_bias_covers(const Sequence& s) const {
    const ScoreParams& score = params_.score;
    if (score.bias_queries > 1) checked(s.q_len, 0, score.bias_queries);
    if (score.bias_keys > 1) checked(s.kv_len, 0, score.bias_keys);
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
    const int kv_used = given_.kv_lengths != nullptr ? given_.kv_lengths[s.index] : 0;
    if (given_.q_starts != nullptr) s.q = slice(given_.q_starts, s.index, s.q_rows);
    s.q_len = given_.q_lengths != nullptr ? checked(q_used, 0, s.q_rows) : s.q_rows;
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
    if (given_.kv_lengths != nullptr) s.kv_len = checked(kv_used, 0, s.kv_len);
  }

  ATTNJIT_INLINE void read_pages(Sequence& s) const {
    const PageParams& pages = params_.pages;
    int count = pages.table_width;
    s.kv = pages.starts != nullptr ? slice(pages.starts, s.index, count)
                                   : Origin{0, s.index * pages.table_stride};
    const i64 capacity = i64{count} * pages.size;
    s.kv_len = capacity < max_offset ? static_cast<int>(capacity) : max_offset;
    if (pages.last_lengths != nullptr && count > 0) {
      s.kv_len -= pages.size - checked(pages.last_lengths[s.index], 0, pages.size);
    }
  }

  const ForwardParams& params_;
  const SequenceParams& given_;
};

}  // namespace attnjit::device
