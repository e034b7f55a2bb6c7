// FP8 rows with their scales, in the MLA loop. Shared memory has no room for a ring of raw blocks,
// so they land in the slot that they are meant for, and are widened where they lie.
//
// Four lanes share a row, and each has a quarter: two chunks of 64 columns, in the first of which
// its codes land. The row's scales land in its second chunk, and any bf16 columns in their own.
#pragma once

#include "arch/scaled_row.hpp"
#include "kernels/hopper/mla/storage.hpp"

namespace attnjit::device::hopper::mla {

/// The eight rows of a block that one warp loads.
template <class Traits>
class CodedRows {
  using Codec = RowCodec<Traits>;
  using Element = typename Traits::Element;
  using KTile = typename Storage<Traits>::KTile;
  static constexpr int quarter_columns = 128;
  static constexpr int coded_columns = row_format<Traits>().coded_columns;
  static constexpr bool has_floats = coded_columns < Traits::head_dim;

 public:
  static constexpr int first_scale_lane = 24;
  static constexpr int runs = quarter_columns / RowFormat::run;
  /// Unrolling all runs is the fastest, but spills where a quarter has several scales.
  static constexpr int unrolled_runs = row_format<Traits>().group == quarter_columns ? runs : 2;

  ATTNJIT_INLINE CodedRows(KTile& k, int first_row) : k_(k), first_row_(first_row) {}

  /// Starts the copies. Lane i points to row i, and lane `first_scale_lane + i` to its scales. They
  /// have null for a row of zeros.
  ATTNJIT_INLINE void gather(const u8* own) const {
    const int index = lane_index() % 8;
    ATTNJIT_UNROLL
    for (int top = 0; top < loader_rows; top += 4) {
      const int row = top + lane_index() / 8;
      const u64 source = shuffle(reinterpret_cast<u64>(own), row);
      const auto copy = [&](int chunk, int start, bool exists) {
        gather_piece(k_.stepped(k_.piece(first_row_ + row, index), chunk, 0, 0),
                     source + i64{index} * 16 + start, source != 0 && exists);
      };
      ATTNJIT_UNROLL
      for (int i = 0; i < 4; ++i)
        copy(2 * i, i * quarter_columns, i * quarter_columns + index * 16 < coded_columns);
      if constexpr (has_floats) copy(coded_columns / 64, row_format<Traits>().float_start, true);
    }
    const u64 source = shuffle(reinterpret_cast<u64>(own), first_scale_lane + index);
    gather_piece<4>(scale_word(), source + (first_scale_byte() & ~3), source != 0);
  }

  /// Widens the rows once they have landed, or goes through the motions unless it `writes`. It
  /// calls between(i) for i up to `Calls`, each time with a load just started and a run's
  /// arithmetic ahead.
  ///
  /// Going from its last run of columns to its first, a lane overwrites only what it has read.
  template <int Calls, class Between>
  ATTNJIT_INLINE void widen(bool writes, Between between) const {
    if constexpr (has_floats && !is_same<Element, bf16>) {
      if (writes) retype_floats();
    }
    const u32 first = first_piece(2 * quarter());
    const u32 scales = load_word(scale_word()) >> first_scale_byte() % 4 * 8;
    uint4 next = load_piece(k_.stepped(first, 0, 0, runs - 1));
    const auto take = [&](int run, auto meanwhile) {
      const uint4 codes = next;
      if (run > 0) next = load_piece(k_.stepped(first, 0, 0, run - 1));
      sync_warp();  // Or the assembler would put that load off until it is needed.
      meanwhile();
      const int column = run * RowFormat::run;
      const bool exists = coded_columns == 4 * quarter_columns ||
                          quarter() * quarter_columns + column < coded_columns;
      const auto write = [&](int half, u32 low, u32 high) {
        auto [wide] = widened(low, high, scale_of(column, scales));
        pin(wide);  // Keeps the arithmetic out of the `if`, so that it overlaps the products.
        const u32 address = k_.stepped(first, run >> 2, 0, (run & 3) * 2 + half);
        if (writes && exists) store_piece(address, {wide[0], wide[1], wide[2], wide[3]});
      };
      write(0, codes.x, codes.y);
      write(1, codes.z, codes.w);
    };
#pragma unroll unrolled_runs
    for (int run = runs - 1; run >= Calls; --run) take(run, [] {});
    ATTNJIT_UNROLL
    for (int i = 0; i < Calls; ++i) take(Calls - 1 - i, [&] { between(i); });
  }

 private:
  ATTNJIT_INLINE static int quarter() { return lane_index() / loader_rows; }

  ATTNJIT_INLINE static int first_scale_byte() {
    return quarter() * row_format<Traits>().scale_offset(quarter_columns);
  }

  /// `scales` are those of the quarter, in which `column` counts too.
  ATTNJIT_INLINE static float scale_of(int column, u32 scales) {
    constexpr RowFormat format = row_format<Traits>();
    const int byte = format.group < quarter_columns ? format.scale_offset(column) : 0;
    return Codec::to_scale(static_cast<typename Codec::ScaleBits>(scales >> 8 * byte));
  }

  ATTNJIT_INLINE static Words<4> widened(u32 low, u32 high, float scale) {
    const auto pair = [&](u32 four, int i) {
      return pack<Element>(Codec::value(four, i, scale), Codec::value(four, i + 1, scale));
    };
    return {{pair(low, 0), pair(low, 2), pair(high, 0), pair(high, 2)}};
  }

  ATTNJIT_INLINE u32 first_piece(int chunk) const {
    return k_.stepped(k_.piece(first_row_ + lane_index() % loader_rows, 0), chunk, 0, 0);
  }

  ATTNJIT_INLINE u32 scale_word() const { return first_piece(1) + quarter() * 4; }

  /// Beside an fp16 Q, the bf16 columns become that too.
  ATTNJIT_INLINE void retype_floats() const {
    const auto retype = [](u32 pair) {
      return pack<Element>(device::widen(bf16{static_cast<u16>(pair)}),
                           device::widen(bf16{static_cast<u16>(pair >> 16)}));
    };
    ATTNJIT_UNROLL
    for (int i = 0; i < 2; ++i) {
      const u32 address = k_.stepped(first_piece(coded_columns / 64), 0, 0, 2 * quarter() + i);
      const uint4 x = load_piece(address);
      store_piece(address, {retype(x.x), retype(x.y), retype(x.z), retype(x.w)});
    }
  }

  KTile& k_;
  int first_row_;
};

}  // namespace attnjit::device::hopper::mla
