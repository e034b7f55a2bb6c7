// Copies q and q_rope side by side into the workspace, bit for bit.
#pragma once

#include "abi/join_q.hpp"
#include "arch/gpu.hpp"

namespace attnjit::device::common {

using Params = JoinQParams;

template <class Word, int Threads>
ATTNJIT_INLINE void join_rows(const Params& params) {
  const int words = params.q_words + params.rope_words;
  const i64 count = i64{params.batches} * params.rows * params.heads;
  const i64 stride = i64{cta_count()} * Threads / join_lanes;
  for (i64 index = (i64{cta_index()} * Threads + thread_index()) / join_lanes; index < count;
       index += stride) {
    const i64 token = index / params.heads;
    const auto row_of = [&](const TensorRef& tensor) {
      return tensor.row<Word>(static_cast<int>(token / params.rows),
                              static_cast<int>(token % params.rows),
                              static_cast<int>(index % params.heads));
    };
    const Word* __restrict__ q = row_of(params.q);
    const Word* __restrict__ rope = row_of(params.q_rope);
    Word* __restrict__ joined = static_cast<Word*>(params.joined) + index * words;
    for (int word = thread_index() % join_lanes; word < words; word += join_lanes) {
      joined[word] = word < params.q_words
                         ? q[word * params.q.column_stride]
                         : rope[(word - params.q_words) * params.q_rope.column_stride];
    }
  }
}

template <class Traits>
ATTNJIT_INLINE void join_q(const Params& params) {
  let_next_kernel_start();
  if (params.word_bytes == 16) return join_rows<Words<4>, Traits::threads>(params);
  if (params.word_bytes == 4) return join_rows<u32, Traits::threads>(params);
  if (params.word_bytes == 2) return join_rows<u16, Traits::threads>(params);
  join_rows<u8, Traits::threads>(params);
}

}  // namespace attnjit::device::common
