// Brings rows of K or V into shared memory from any strides and any alignment.
#pragma once

#include "kernels/warp/copy.hpp"

namespace attnjit::device::warp {

/// It has the interface of RowCopy, but its work is done when start() returns. A lane moves four
/// bytes at a time, which it loads element by element unless they are neighbours and aligned.
template <class Traits, class Source, int Columns, class Tile>
class LooseCopy {
  using Element = typename Tile::Element;
  using Bits = Choose<sizeof(Source) == 1, u8, u16>;
  static constexpr int piece = 4 / sizeof(Source);
  static constexpr int band = Tile::rows / Warps<Traits>::count;
  static constexpr int across = max(16, warp_lanes / band);
  static constexpr int down = warp_lanes / across;
  static constexpr int passes = ceil_div(Tile::columns / piece, across);
  /// A lane waits for about this many loads at a time.
  static constexpr int loads_in_flight = 32;

 public:
  template <class Locate>
  ATTNJIT_INLINE void start(Tile& tile, Locate locate) const {
    const TensorRef& tensor = *locate(0, 0).tensor;
    if (has_aligned_words(tensor)) {
      copy<true>(tile, locate, 1);
    } else {
      copy<false>(tile, locate, tensor.column_stride);
    }
  }

  ATTNJIT_INLINE void finish(Tile& /*tile*/) const {}

 private:
  ATTNJIT_INLINE static bool has_aligned_words(const TensorRef& tensor) {
    const i64 steps = tensor.batch_stride | tensor.row_stride | tensor.head_stride | Columns;
    return tensor.column_stride == 1 && steps % piece == 0 &&
           reinterpret_cast<u64>(tensor.data) % 4 == 0;
  }

  ATTNJIT_INLINE static int own_column() { return lane_index() % across * piece; }

  /// The lane's word in the pass that starts at `column`. `own` is its first element of the row.
  template <bool Whole>
  ATTNJIT_INLINE static u32 load(const Bits* own, int column, i64 stride, bool present) {
    const auto reads = [&](int i) { return present && own_column() < Columns - column - i; };
    if constexpr (Whole) return reads(0) ? *reinterpret_cast<const u32*>(own + column) : 0;
    u32 word = 0;
    ATTNJIT_UNROLL
    for (int i = 0; i < piece; ++i)
      word |= (reads(i) ? u32{own[(column + i) * stride]} : 0) << i * 32 / piece;
    return word;
  }

  template <bool Whole, class Locate>
  ATTNJIT_INLINE static void copy(Tile& tile, Locate locate, i64 stride) {
    constexpr int rows = rows_at_a_time(Whole ? passes : piece * passes);
    ATTNJIT_NO_UNROLL
    for (int done = 0; done < band; done += rows * down) {
      const int first = done + lane_index() / across;
      u32 held[rows][passes];
      ATTNJIT_UNROLL
      for (int i = 0; i < rows; ++i) {
        const SourceRow source = locate(first, i * down);
        const Bits* own = static_cast<const Bits*>(source.data) + own_column() * stride;
        if constexpr (Traits::QkUnit::copies_async) own = Traits::QkUnit::opaque(own);
        ATTNJIT_UNROLL
        for (int pass = 0; pass < passes; ++pass)
          held[i][pass] = load<Whole>(own, pass * across * piece, stride, source.present);
      }
      const auto own = tile.from(Warps<Traits>::own() * band + first, own_column());
      ATTNJIT_UNROLL
      for (int i = 0; i < rows; ++i) {
        ATTNJIT_UNROLL
        for (int pass = 0; pass < passes; ++pass) {
          const int column = pass * across * piece;
          if (own_column() >= Tile::columns - column) continue;
          if constexpr (is_same<Source, Element>) {
            own.template words<1>(i * down, column) = {{held[i][pass]}};
          } else {
            own.template words<2>(i * down, column) = widen_to<Element, Source>(held[i][pass]);
          }
        }
      }
    }
  }

  ATTNJIT_INLINE static constexpr int rows_at_a_time(int loads_for_each) {
    int rows = band / down;
    while (rows > 1 && rows * loads_for_each > loads_in_flight) rows /= 2;
    return rows;
  }
};

/// The copy of K or of V. `LooseColumns` is 0 if its rows are aligned, and have `Columns`.
template <class Traits, class Source, int Columns, int LooseColumns, class Tile>
using KvCopy = Choose<(LooseColumns > 0), LooseCopy<Traits, Source, LooseColumns, Tile>,
                      RowCopy<Traits, StoredAs<Traits, Source>, Columns, Tile>>;

}  // namespace attnjit::device::warp
