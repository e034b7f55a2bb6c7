// Writes new keys and values into a cache, and rotates keys and queries. A CTA takes each token.
#pragma once

#include "attention/kv_source.hpp"
#include "kernels/common/rotary.hpp"
#include "kernels/common/row_quantiser.hpp"

namespace attnjit::device::common {

using Params = AppendParams;

/// Works out where one token goes and how it is rotated.
template <class Traits>
class Token {
  static constexpr int nowhere = KvSource<Traits>::nowhere;

 public:
  ATTNJIT_INLINE Token(const Params& params, int batch, int row)
      : params_(params), forward_(params.forward), batch_(batch), row_(row) {
    const i64 key = params.slots.data != nullptr ? place_by_slot() : place_in_sequence();
    if (params.rotary.pairs == 0) return;

    if (place_.batch != nowhere) k_position_ = checked_position(params.rotary.k_positions, key);
    if (has_query_) q_position_ = checked_position(params.rotary.q_positions, key);
  }

  template <int Width>
  ATTNJIT_INLINE void write() const {
    const RowMover<Width> mover(params_.rotary);
    const int row_jobs = mover.jobs(max(params_.head_dim, params_.v_head_dim));
    const int k_end = place_.batch != nowhere ? params_.kv_heads : 0;
    const int v_end = params_.v.data != nullptr ? 2 * k_end : k_end;
    const int q_end = v_end + (q_position_ >= 0 ? params_.heads : 0);
    if constexpr (Traits::scaled_rows) quantise(mover, v_end);
    const int first_job = Traits::scaled_rows ? v_end * row_jobs : 0;
    for (i64 job = first_job + thread_index(); job < i64{q_end} * row_jobs;
         job += Traits::threads) {
      const auto index = static_cast<int>(job / row_jobs);
      mover.move(index < v_end ? to_cache(index < k_end, index % k_end) : query(index - v_end),
                 static_cast<int>(job % row_jobs));
    }
  }

 private:
  /// Takes `count` rows, those of K and then those of V, through shared memory as floats.
  template <class Mover>
  ATTNJIT_INLINE void quantise(const Mover& mover, int count) const {
    auto& quantiser = shared_memory<RowQuantiser<Traits>>();
    static_assert(sizeof(quantiser) <= Traits::shared_bytes);
    const int heads = params_.kv_heads;
    const int width = max(params_.head_dim, params_.v_head_dim);
    const int row_jobs = mover.jobs(width);
    const int rows = Traits::threads * RowFormat::run / width;
    const TensorRef staged{quantiser.staged, 0, width, 0, 1};
    for (int first = 0; first < count; first += rows) {
      const int end = min(first + rows, count);
      for (int job = thread_index(); job < (end - first) * row_jobs; job += Traits::threads) {
        const int index = first + job / row_jobs;
        RowMove move = to_cache(index < heads, index % heads);
        move.to = {staged, Format::fp32, 0, index - first, 0};
        mover.move(move, job % row_jobs);
      }
      const int index = first + thread_index() * RowFormat::run / width;
      const int column = thread_index() * RowFormat::run % width;
      const bool is_key = index < heads;
      const int columns = is_key ? params_.head_dim : params_.v_head_dim;
      const auto own = [&](const TensorRef& tensor) {
        const bool exists = index < end && column < columns;
        return exists ? tensor.row<u8>(place_.batch, place_.row, index % heads) : nullptr;
      };
      quantiser.write(own(is_key ? forward_.k : forward_.v),
                      own(is_key ? forward_.scales.k : forward_.scales.v), column, columns);
    }
  }

  ATTNJIT_INLINE RowMove to_cache(bool is_key, int head) const {
    const AnyTensorRef& given = is_key ? params_.k : params_.v;
    const Format format = is_key ? params_.k_cache_format : params_.v_cache_format;
    const Descale descale = is_key ? forward_.descales.k : forward_.descales.v;
    // 8-bit rows have been divided already.
    const bool divides = given.format <= Format::fp32;
    return {{given, given.format, batch_, row_, head},
            {is_key ? forward_.k : forward_.v, format, place_.batch, place_.row, head},
            is_key ? params_.head_dim : params_.v_head_dim,
            is_key ? k_position_ : -1,
            divides ? descale.of_head(sequence_, head) : 1};
  }

  ATTNJIT_INLINE RowMove query(int head) const {
    return {{forward_.q, params_.q_format, batch_, row_, head},
            {forward_.out, params_.q_format, batch_, row_, head},
            params_.head_dim,
            q_position_,
            1};
  }

  ATTNJIT_INLINE i64 integer(const AnyTensorRef& tensor) const {
    return tensor.format == Format::int64 ? *tensor.row<i64>(batch_, row_, 0)
                                          : *tensor.row<int>(batch_, row_, 0);
  }

  /// This and place_in_sequence() return which key of its sequence the token is, if they know.
  ATTNJIT_INLINE i64 place_by_slot() {
    const PageParams& pages = forward_.pages;
    const i64 slot = integer(params_.slots);
    has_query_ = forward_.q.data != nullptr;
    if (slot >= i64{pages.count} * pages.size.value) {
      report(forward_, Fault::page);
    } else if (slot >= 0) {
      place_ = {static_cast<int>(slot / pages.size.value),
                static_cast<int>(slot % pages.size.value)};
    }
    return 0;
  }

  ATTNJIT_INLINE i64 place_in_sequence() {
    const Sequences<Traits> sequences(forward_);
    const Sequence sequence = sequences[sequence_index()];
    sequence_ = sequence.index;
    const int node = row_ - sequence.q.row;
    const int count = params_.one_for_each_query ? sequence.q_len : params_.new_rows;
    const int key = sequence.kv_len - count + node;
    if (node < 0 || node >= sequence.q_len) return 0;
    has_query_ = forward_.q.data != nullptr && row_ < params_.q_rows;
    if (sequence.kv_len < count) report(forward_, Fault::length);
    // A clamped length would put the new keys on top of others.
    if (node < count && sequence.kv_len >= count && !sequences.faulted())
      place_ = KvSource<Traits>(forward_, sequence).locate(key, 1);
    if (forward_.sequences.kv_pads != nullptr) pad_ = sequence.kv.row;
    return key;
  }

  /// Finds the token's sequence. In a ragged batch, that is the last to start at or before its row.
  ATTNJIT_INLINE int sequence_index() const {
    const SequenceParams& given = forward_.sequences;
    if (given.q_starts == nullptr) return batch_;
    int index = 0;
    for (int end = given.batch + 1; end - index > 1;) {
      const int middle = (index + end) / 2;
      (given.q_starts[middle] <= row_ ? index : end) = middle;
    }
    return index;
  }

  ATTNJIT_INLINE int checked_position(const Positions& given, i64 key) const {
    const i64 position =
        (given.data != nullptr ? integer(given) : key) + (given.count_keys ? pad_ : 0);
    if (position >= 0 && position < params_.rotary.positions) return static_cast<int>(position);
    // A token that has no slot may be padding.
    if (params_.slots.data == nullptr || place_.batch != nowhere) report(forward_, Fault::position);
    return position < 0 ? 0 : params_.rotary.positions - 1;
  }

  const Params& params_;
  const ForwardParams& forward_;
  int batch_;
  int row_;
  int sequence_ = 0;
  Origin place_{nowhere, 0};  ///< Where the token goes in the caches.
  bool has_query_ = false;
  int pad_ = 0;
  int k_position_ = -1;
  int q_position_ = -1;
};

template <class Traits>
ATTNJIT_INLINE void append(const Params& params) {
  let_next_kernel_start();
  for (i64 index = cta_index(); index < i64{params.batches} * params.rows; index += cta_count()) {
    const Token<Traits> token(params, static_cast<int>(index / params.rows),
                              static_cast<int>(index % params.rows));
    if (params.aligned) {
      token.template write<8>();
    } else {
      token.template write<1>();
    }
  }
}

}  // namespace attnjit::device::common
