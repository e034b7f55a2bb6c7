// Converts a contiguous tensor to another dtype, and finds its largest magnitude.
#pragma once

#include "abi/convert.hpp"
#include "arch/piece.hpp"

namespace attnjit::device::common {

using Params = ConvertParams;

/// Calls visit(piece, offset) for this thread's part of the source, after descaling it.
template <int Threads, class Visit>
ATTNJIT_INLINE void for_each_piece(const Params& params, Visit visit) {
  const float descale = params.source_descale != nullptr ? *params.source_descale : 1;
  const i64 thread = i64{cta_index()} * Threads + thread_index();
  const i64 threads = i64{cta_count()} * Threads;
  const auto sweep = [&]<int Width>(Piece<Width> piece, i64 begin, i64 end) {
    for (i64 offset = begin + thread * Width; offset < end; offset += threads * Width) {
      piece = Piece<Width>::load(params.source, params.source_format, offset);
      for (float& value : piece.values) value *= descale;
      visit(piece, offset);
    }
  };
  const i64 whole = params.aligned ? params.count / convert_piece * convert_piece : 0;
  sweep(Piece<convert_piece>{}, 0, whole);
  sweep(Piece<1>{}, whole, params.count);
}

ATTNJIT_INLINE void raise(float* word, float magnitude) {
  // Reading first spares nearly all warps the atomic.
  if (magnitude_bits(magnitude) > magnitude_bits(*word))
    atomic_max(reinterpret_cast<u32*>(word), magnitude_bits(magnitude));
}

template <int Threads>
ATTNJIT_INLINE void measure(const Params& params) {
  int largest = 0;
  for_each_piece<Threads>(params, [&](const auto& piece, i64) {
    for (const float value : piece.values) largest = max(largest, magnitude_bits(value));
  });
  for (int bit = 1; bit < warp_lanes; bit *= 2) largest = max(largest, exchange(largest, bit));
  if (lane_index() != 0) return;
  const auto amax = __builtin_bit_cast(float, largest);
  if (params.amax != nullptr) raise(params.amax, amax);
  if (params.largest > 0) raise(params.destination_descale, amax / params.largest);
}

template <class Traits>
ATTNJIT_INLINE void convert(const Params& params) {
  if (params.pass == ConvertPass::clear) {
    if (params.amax != nullptr) *params.amax = 0;
    if (params.largest > 0) *params.destination_descale = least_normal;  // Zeros need one too.
  } else if (params.pass == ConvertPass::measure) {
    measure<Traits::threads>(params);
  } else {
    const float descale = params.destination_descale != nullptr ? *params.destination_descale : 1;
    for_each_piece<Traits::threads>(params, [&](auto& piece, i64 offset) {
      piece.divide(descale);
      piece.store(params.destination, params.destination_format, offset);
    });
  }
}

}  // namespace attnjit::device::common
