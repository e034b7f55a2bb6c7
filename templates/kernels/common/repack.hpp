// Copies tensors bit for bit between any strides, and pads their rows with zeros.
#pragma once

#include "abi/repack.hpp"
#include "arch/gpu.hpp"
#include "core/maths.hpp"

namespace attnjit::device::common {

using Params = RepackParams;

template <class Bits>
struct ShortWord {
  Bits at[1];
};

template <class Word>
ATTNJIT_INLINE void copy_row(const TensorCopy& copy, int batch, int row, int head) {
  const Word* from = copy.from.row<Word>(batch, row, head);
  Word* to = copy.to.row<Word>(batch, row, head);
  ATTNJIT_NO_UNROLL
  for (int first = thread_index() & (copy.row_lanes - 1); first < copy.padded_words;
       first += words_in_flight * copy.row_lanes) {
    Word held[words_in_flight];
    ATTNJIT_UNROLL
    for (int i = 0; i < words_in_flight; ++i) {
      const int word = first + i * copy.row_lanes;
      held[i] = from[min(word, copy.words - 1) * copy.from.column_stride];
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < words_in_flight; ++i) {
      const int word = first + i * copy.row_lanes;
      ATTNJIT_UNROLL
      for (auto& part : held[i].at) part = word < copy.words ? part : 0;
      if (word < copy.padded_words) to[word * copy.to.column_stride] = held[i];
    }
  }
}

/// `cta` counts among those of this copy.
template <class Word, int Threads>
ATTNJIT_INLINE void copy_rows(const TensorCopy& copy, int cta) {
  const int first_row = copy.first_row == nullptr ? 0 : *copy.first_row;
  const int cta_rows = Threads / copy.row_lanes;
  const int inner = copy.rows_first ? copy.rows : copy.heads;
  const int outer = copy.rows_first ? copy.heads : copy.rows;
  const i64 count = i64{copy.batches} * outer * inner;
  ATTNJIT_NO_UNROLL
  for (i64 index = i64{cta} * cta_rows + thread_index() / copy.row_lanes; index < count;
       index += i64{copy.ctas} * cta_rows) {
    const i64 line = index / inner;
    const i64 batch = line / outer;
    const auto fast = static_cast<int>(index - line * inner);
    const auto slow = static_cast<int>(line - batch * outer);
    const int row = copy.rows_first ? fast : slow;
    if (row >= first_row)
      copy_row<Word>(copy, static_cast<int>(batch), row, copy.rows_first ? slow : fast);
  }
}

template <class Traits>
ATTNJIT_INLINE void repack(const Params& params) {
  let_next_kernel_start();
  int cta = cta_index();
  int own = 0;
  while (cta >= params.copies[own].ctas) cta -= params.copies[own++].ctas;
  const TensorCopy& copy = params.copies[own];
  if (copy.word_bytes == 16) return copy_rows<Words<4>, Traits::threads>(copy, cta);
  if (copy.word_bytes == 8) return copy_rows<Words<2>, Traits::threads>(copy, cta);
  if (copy.word_bytes == 4) return copy_rows<Words<1>, Traits::threads>(copy, cta);
  if (copy.word_bytes == 2) return copy_rows<ShortWord<u16>, Traits::threads>(copy, cta);
  copy_rows<ShortWord<u8>, Traits::threads>(copy, cta);
}

}  // namespace attnjit::device::common
