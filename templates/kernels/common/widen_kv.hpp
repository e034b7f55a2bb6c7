// Copies an 8-bit K and V into the workspace in Q's dtype, which holds each element exactly. Rows
// with scales are multiplied by them, and rounded. The descales are left to the main kernel, but
// for one sign.
#pragma once

#include "abi/widen_kv.hpp"
#include "arch/scaled_row.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/kv_source.hpp"

namespace attnjit::device::common {

using Params = WidenKvParams;

/// The lanes that share one head's row. Together they write 128 bytes at a time.
inline constexpr int row_lanes = 8;

/// A lane's part of a row, in pieces of eight elements, or in runs where it has scales.
template <class Traits, int Columns>
class NarrowRow {
  using Wide = typename Traits::Element;
  using Narrow = typename Traits::Key;
  static constexpr int pieces = Columns / (Traits::scaled_rows ? RowFormat::run : 8);
  static constexpr int passes = ceil_div(pieces, row_lanes);

 public:
  /// A row that is not `present` becomes zeros.
  ATTNJIT_INLINE NarrowRow(const TensorRef& tensor, const TensorRef& scales, bool aligned,
                           Origin place, int head, bool present) {
    if (!present) return;
    const u8* data = tensor.row<u8>(place.batch, place.row, head);
    for_each_piece([&](int pass, int piece) {
      if constexpr (Traits::scaled_rows) {
        const ScaledRow<Traits> row{data, scales.row<u8>(place.batch, place.row, head)};
        held_[pass] = row.load(piece * RowFormat::run, aligned);
      } else {
        held_[pass] = reinterpret_cast<const Words<2>*>(data)[piece];
      }
    });
  }

  ATTNJIT_INLINE void store(void* rows, int index, bool negated) const {
    const u32 signs = negated ? 0x80008000 : 0;
    for_each_piece([&](int pass, int piece) {
      auto wide = widened(held_[pass], piece);
      ATTNJIT_UNROLL
      for (u32& pair : wide.at) pair ^= signs;
      static_cast<decltype(wide)*>(rows)[i64{index} * pieces + piece] = wide;
    });
  }

 private:
  ATTNJIT_INLINE static Words<4> widened(const Words<2>& narrow, int /*piece*/) {
    const Words<2> low = widen_to<Wide, Narrow>(narrow.at[0]);
    const Words<2> high = widen_to<Wide, Narrow>(narrow.at[1]);
    return {{low.at[0], low.at[1], high.at[0], high.at[1]}};
  }

  ATTNJIT_INLINE static Words<8> widened(const ScaledRun<Traits>& run, int piece) {
    return run.template widened<Wide>(piece * RowFormat::run);
  }

  template <class Visit>
  ATTNJIT_INLINE static void for_each_piece(Visit visit) {
    ATTNJIT_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const int piece = pass * row_lanes + thread_index() % row_lanes;
      if (pieces % row_lanes == 0 || piece < pieces) visit(pass, piece);
    }
  }

  Choose<Traits::scaled_rows, ScaledRun<Traits>, Words<2>> held_[passes]{};
};

/// The whole grid deals the copy's rows out in turn, so short sequences go to different CTAs. The
/// keys of a freed page become zeros, since a block that is partly hidden still multiplies them.
template <class Traits>
ATTNJIT_INLINE void widen_sequence(const Params& params, const Sequence& sequence, int first_key) {
  const ForwardParams& forward = params.forward;
  const ScaleParams& scales = forward.scales;
  const KvSource<Traits> source(forward, sequence);
  const int first = first_key * params.kv_heads.value;
  const int stride = cta_count() * Traits::threads / row_lanes;
  const int own = (cta_index() * Traits::threads + thread_index()) / row_lanes;
  ATTNJIT_NO_UNROLL
  for (int row = (own + stride - first % stride) % stride;
       row < sequence.kv_len * params.kv_heads.value; row += stride) {
    const int head = params.kv_heads.remainder(row);
    const Origin place = source.locate(params.kv_heads.quotient(row), 1);
    const bool present = place.batch != source.nowhere;
    const NarrowRow<Traits, Traits::head_dim> k(forward.k, scales.k, scales.aligned, place, head,
                                                present);
    const NarrowRow<Traits, Traits::v_head_dim> v(forward.v, scales.v, scales.aligned, place, head,
                                                  present);
    // With the sign on K, the main loop need not look for a negative factor in each block.
    k.store(params.k, first + row,
            forward.score.sign * forward.descales.k.of_head(sequence.index, head) < 0);
    v.store(params.v, first + row, false);
  }
}

/// Sequences get their places in order, until the room runs out. Every warp works all of them out,
/// with a lane for each sequence, so no CTA waits for another.
template <class Traits>
ATTNJIT_INLINE void widen_kv(const Params& params) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const Sequences<Traits> sequences(params.forward);
  const int batch = params.forward.sequences.batch;
  int used = 0;
  ATTNJIT_NO_UNROLL
  for (int first = 0; first < batch; first += warp_lanes) {
    const int index = first + lane_index();
    const Sequence own = sequences[min(index, batch - 1)];
    const bool wanted = index < batch && own.kv_len <= params.room &&
                        (params.takes_all || params.rule.pays(own.q_len, own.kv_len));
    const int end = used + WarpLanes::running_sum(wanted ? own.kv_len : 0);
    used = min(shuffle(end, warp_lanes - 1), params.room + 1);
    const WidenedKeys place{wanted && end <= params.room ? end - own.kv_len : -1, own.kv_len};
    if (cta_index() == 0 && thread_index() < warp_lanes && index < batch)
      params.places[index] = place;

    bool pending = place.first >= 0;
    ATTNJIT_NO_UNROLL
    for (int lane = 0; (lane = first_lane(pending)) >= 0; pending &= lane != lane_index())
      widen_sequence<Traits>(params, sequences[first + lane], shuffle(place.first, lane));
  }
}

}  // namespace attnjit::device::common
