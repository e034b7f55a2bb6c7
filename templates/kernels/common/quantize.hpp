// Makes 8-bit copies of a call's Q, K and V, and derives their descales.
//
// K is smoothed first: it loses its mean over the sequence. All scores of a query then move by the
// same amount, which softmax ignores, and the codes are spent on what tells the keys apart.
#pragma once

#include "abi/quantize.hpp"
#include "arch/piece.hpp"
#include "attention/sequence.hpp"

namespace attnjit::device::common {

using Params = QuantizeParams;
using Columns = Piece<quantize_piece>;

ATTNJIT_INLINE int peak_bits(const Columns& piece) {
  int peak = 0;
  ATTNJIT_UNROLL
  for (const float value : piece.values) peak = max(peak, magnitude_bits(value));
  return peak;
}

/// One head of one sequence, of which a CTA takes one part. Each thread keeps to the same columns.
template <int Threads>
class HeadRows {
 public:
  /// `slot` counts the heads of Q, then of K, then of V.
  ATTNJIT_INLINE HeadRows(const Params& params, const Sequence& sequence, int slot, int part)
      : params_(params),
        tensor_(params.tensors[(slot >= params.q_heads() ? 1 : 0) +
                               (slot >= params.q_heads() + params.k_heads() ? 1 : 0)]),
        origin_(slot < params.q_heads() ? sequence.q : sequence.kv),
        length_(slot < params.q_heads() ? sequence.q_len : sequence.kv_len),
        keys_(sequence.kv_len),
        sequence_(sequence.index),
        slot_(slot),
        head_(slot < params.q_heads() ? slot : (slot - params.q_heads()) % params.k_heads()),
        part_(part),
        column_((thread_index() & (row_lanes() - 1)) * quantize_piece) {}

  ATTNJIT_INLINE void measure() const {
    if (tensor_.blocks > 0 && !is_smoothed()) return;
    Columns sums{};
    int peak = 0;
    for (int block = part_; block < blocks(); block += params_.parts) {
      for_each_row(block, {}, [&](const Columns& piece, int /*row*/) {
        peak = max(peak, peak_bits(piece));
        ATTNJIT_UNROLL
        for (int i = 0; i < quantize_piece; ++i) sums.values[i] += piece.values[i];
      });
    }
    float* measured = measurement(part_, slot_);
    peak = largest_in_cta(peak);
    if (thread_index() == 0) *measured = __builtin_bit_cast(float, peak);
    if (is_smoothed()) add_across_rows(sums, measured + 1);
  }

  ATTNJIT_INLINE void write() const {
    const Columns mean = is_smoothed() ? mean_of_keys(head_) : Columns{};
    float descale = tensor_.blocks == 0 ? descale_for(peak_of_head()) : 0;
    for (int block = part_; block < blocks(); block += params_.parts) {
      if (tensor_.blocks > 0) {
        descale = descale_for(peak_of_block(block, mean));
        if (thread_index() == 0 && block < tensor_.blocks) stored_descale(block) = descale;
      }
      write_codes(block, mean, 1 / descale);
    }
    if (part_ != 0) return;
    if (tensor_.blocks == 0 && thread_index() == 0) stored_descale(0) = descale;
    // A kernel may read the descales of blocks that a sequence does not have.
    for (int block = blocks() + thread_index(); block < tensor_.blocks; block += Threads)
      stored_descale(block) = 1;
  }

  /// Each score of a query lacks its product with the mean of the keys.
  ATTNJIT_INLINE void shift_lse() const {
    const Columns mean = mean_of_keys(head_ / (params_.q_heads() / params_.k_heads()));
    for (int block = part_; block < blocks(); block += params_.parts) {
      for_each_row(block, {}, [&](const Columns& q, int row) {
        float product = 0;
        ATTNJIT_UNROLL
        for (int i = 0; i < quantize_piece; ++i) product += q.values[i] * mean.values[i];
        for (int bit = 1; bit < row_lanes(); bit *= 2) product += exchange(product, bit);
        if (row < length_ && column_ == 0)
          *row_of<float>(params_.forward.lse, row) += params_.scale * product;
      });
    }
  }

 private:
  /// The rows that a thread loads before it uses any, which keeps the memory busy.
  static constexpr int rows_in_flight = 4;

  struct Shared {
    Columns sums[Threads];
    int peaks[Threads / warp_lanes];
  };

  ATTNJIT_INLINE bool is_smoothed() const {
    const bool is_k = slot_ == params_.q_heads() + head_;
    return params_.smooths_k && is_k;
  }
  ATTNJIT_INLINE int row_lanes() const { return 1 << tensor_.log2_row_lanes; }
  ATTNJIT_INLINE int blocks() const { return ceil_div(length_, quantize_block_rows); }

  template <class Element>
  ATTNJIT_INLINE Element* row_of(const TensorRef& tensor, int row) const {
    return tensor.row<Element>(origin_.batch, origin_.row + row, head_);
  }

  ATTNJIT_INLINE float* measurement(int part, int slot) const {
    return params_.measurements.row<float>(sequence_, part, slot);
  }

  ATTNJIT_INLINE float& stored_descale(int block) const {
    return *tensor_.descales.row<float>(sequence_, block, head_);
  }

  /// All threads call visit(piece, row) equally often, with their columns of a row less `mean`.
  /// Rows past the end of the sequence, and columns of padding, are zeros.
  template <class Visit>
  ATTNJIT_INLINE void for_each_row(int block, const Columns& mean, Visit visit) const {
    const int step = Threads >> tensor_.log2_row_lanes;
    const u16* first_row = row_of<u16>(tensor_.values, 0);
    const i64 stride = tensor_.values.row_stride;
    const int end = min(length_, (block + 1) * quantize_block_rows);
    ATTNJIT_NO_UNROLL
    for (int first = block * quantize_block_rows; first < end; first += rows_in_flight * step) {
      const auto row = [&](int i) {
        const int index = first + i * step + (thread_index() >> tensor_.log2_row_lanes);
        return index < end ? index : length_;
      };
      Halves held[rows_in_flight]{};
      ATTNJIT_UNROLL
      for (int i = 0; i < rows_in_flight; ++i) {
        if (row(i) < length_ && column_ < tensor_.columns)
          held[i] = load(first_row + row(i) * stride);
      }
      ATTNJIT_UNROLL
      for (int i = 0; i < rows_in_flight; ++i)
        visit(row(i) < length_ ? widened(held[i], mean) : Columns{}, row(i));
    }
  }

  using Halves = Words<quantize_piece / 2>;

  ATTNJIT_INLINE Halves load(const u16* values) const {
    if (tensor_.aligned) return *reinterpret_cast<const Halves*>(values + column_);
    Halves halves{};
    // Unrolled, the offsets of this rare path would take registers from the usual one.
    ATTNJIT_NO_UNROLL
    for (int column = column_ + quantize_piece - 1; column >= column_; --column) {
      ATTNJIT_UNROLL
      for (int i = quantize_piece / 2 - 1; i > 0; --i)
        halves.at[i] = halves.at[i] << 16 | halves.at[i - 1] >> 16;
      halves.at[0] <<= 16;
      if (column < tensor_.columns) halves.at[0] |= values[column * tensor_.values.column_stride];
    }
    return halves;
  }

  ATTNJIT_INLINE Columns widened(const Halves& halves, const Columns& mean) const {
    const auto as = [&]<class Element>(Element /*type*/) {
      Columns piece;
      ATTNJIT_UNROLL
      for (int i = 0; i < quantize_piece; ++i) {
        const Element value{static_cast<u16>(halves.at[i / 2] >> i % 2 * 16)};
        piece.values[i] = widen(value) - mean.values[i];
      }
      return piece;
    };
    return tensor_.values.format == Format::bf16 ? as(bf16{}) : as(fp16{});
  }

  ATTNJIT_INLINE void write_codes(int block, const Columns& mean, float factor) const {
    u8* first_row = row_of<u8>(tensor_.codes, 0) + column_;
    const i64 stride = tensor_.codes.row_stride;
    for_each_row(block, mean, [&](Columns piece, int row) {
      ATTNJIT_UNROLL
      for (float& value : piece.values) value *= factor;
      if (row < length_ && column_ < tensor_.padded_columns)
        piece.store(first_row, tensor_.codes.format, row * stride);
    });
  }

  /// No head has more columns than a CTA has threads, so each adds up one. It takes the parts in a
  /// fixed order, so every CTA of every pass gets the same bits.
  ATTNJIT_INLINE Columns mean_of_keys(int kv_head) const {
    const int column = thread_index();
    float total = 0;
    for (int part = 0; part < params_.parts && column < tensor_.padded_columns; ++part)
      total += measurement(part, params_.q_heads() + kv_head)[1 + column];
    auto& sums = shared_memory<Shared>().sums;
    sync_cta();  // All have read the last ones.
    sums[column / quantize_piece].values[column % quantize_piece] = total;
    sync_cta();
    Columns mean = sums[column_ / quantize_piece];
    mean.divide(as_float(max(keys_, 1)));
    return mean;
  }

  /// Smoothing at most doubles a magnitude, and FP8 has the range to spare for that bound.
  ATTNJIT_INLINE float peak_of_head() const {
    int peak = 0;
    for (int part = thread_index(); part < params_.parts; part += Threads)
      peak = max(peak, magnitude_bits(*measurement(part, slot_)));
    return __builtin_bit_cast(float, largest_in_cta(peak)) * (is_smoothed() ? 2.F : 1.F);
  }

  ATTNJIT_INLINE float peak_of_block(int block, const Columns& mean) const {
    int peak = 0;
    for_each_row(block, mean,
                 [&](const Columns& piece, int /*row*/) { peak = max(peak, peak_bits(piece)); });
    return __builtin_bit_cast(float, largest_in_cta(peak));
  }

  /// Zeros need a descale too. A NaN stays one.
  ATTNJIT_INLINE float descale_for(float peak) const {
    const float exact = peak / tensor_.largest_code;
    return exact < least_normal ? least_normal : exact;
  }

  ATTNJIT_INLINE static int largest_in_cta(int own) {
    auto& peaks = shared_memory<Shared>().peaks;
    for (int bit = 1; bit < warp_lanes; bit *= 2) own = max(own, exchange(own, bit));
    sync_cta();  // All have read the last ones.
    if (lane_index() == 0) peaks[thread_index() / warp_lanes] = own;
    sync_cta();
    for (const int peak : peaks) own = max(own, peak);
    return own;
  }

  /// The barriers of largest_in_cta() lie between any two calls.
  ATTNJIT_INLINE void add_across_rows(const Columns& own, float* totals) const {
    auto& sums = shared_memory<Shared>().sums;
    sums[thread_index()] = own;
    sync_cta();
    const int column = thread_index();
    if (column >= tensor_.padded_columns) return;
    float total = 0;
    for (int thread = column / quantize_piece; thread < Threads; thread += row_lanes())
      total += sums[thread].values[column % quantize_piece];
    totals[column] = total;
  }

  const Params& params_;
  const QuantizedTensor& tensor_;
  Origin origin_;
  int length_;  ///< The sequence's rows of this tensor.
  int keys_;
  int sequence_;
  int slot_;
  int head_;
  int part_;
  int column_;  ///< The first of this thread's.
};

/// Neighbouring CTAs take neighbouring heads, which usually lie side by side in memory.
template <class Traits>
ATTNJIT_INLINE void quantize(const Params& params) {
  const Sequences<Traits> sequences(params.forward);
  const bool takes_only_q = params.pass == QuantizePass::shift_lse;
  const int slots = params.q_heads() + (takes_only_q ? 0 : params.k_heads() + params.v_heads());
  const i64 count = i64{params.forward.sequences.batch} * params.parts * slots;
  ATTNJIT_NO_UNROLL
  for (i64 index = cta_index(); index < count; index += cta_count()) {
    const auto line = static_cast<int>(index / slots);
    const HeadRows<Traits::threads> rows(params, sequences[line / params.parts],
                                         static_cast<int>(index % slots), line % params.parts);
    if (params.pass == QuantizePass::measure) rows.measure();
    if (params.pass == QuantizePass::write) rows.write();
    if (params.pass == QuantizePass::shift_lse) rows.shift_lse();
  }
}

}  // namespace attnjit::device::common
