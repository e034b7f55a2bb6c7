// Brings rows of Q, K or V into shared memory, while the warps work on something else.
#pragma once

#include "arch/scaled_row.hpp"
#include "attention/kv_source.hpp"
#include "kernels/warp/layout.hpp"

namespace attnjit::device::warp {

/// A row that is not `present` is not read, and becomes zeros.
struct SourceRow {
  const void* data;
  bool present;
  const TensorRef* tensor = nullptr;  ///< LooseCopy needs its strides.
  const void* scales = nullptr;
  bool aligned = true;  ///< Only a row with scales may lack alignment to 16 bytes.
};

/// What RowCopy takes as the source of K or V.
template <class Traits, class Element>
using StoredAs = Choose<Traits::scaled_rows, ScaledRun<Traits>, Element>;

/// Each warp copies a band of the tile's rows, 16 bytes a lane, by cp.async where it can. What must
/// be widened passes through registers, as does everything on a GPU without cp.async. Columns past
/// `Columns` become zeros.
template <class Traits, class Source, int Columns, class Tile>
class RowCopy {
  using Element = typename Tile::Element;
  static constexpr bool widens = !is_same<Source, Element>;
  static constexpr bool direct = Traits::QkUnit::copies_async && !widens;
  static constexpr bool scaled = is_same<Source, ScaledRun<Traits>>;
  static constexpr int piece = scaled ? RowFormat::run : 16 / sizeof(Source);
  static constexpr int pieces = Tile::columns / piece;
  static constexpr int band = Tile::rows / Warps<Traits>::count;
  static constexpr int across = max(pieces % 8 == 0 ? 8 : 4, warp_lanes / band);
  static constexpr int down = warp_lanes / across;
  static constexpr int passes = ceil_div(pieces, across);

 public:
  /// locate(own, more) gives row own + more of the warp's band. All lanes call it together. The
  /// copy may be started in `parts`, of which this is number `part`.
  template <class Locate>
  ATTNJIT_INLINE void start(Tile& tile, Locate locate, int part = 0, int parts = 1) {
    ATTNJIT_UNROLL
    for (int row = 0; row < band; row += down) {
      const auto part_of = [&](int pass) {
        return (row / down * passes + pass) * parts / (band / down * passes);
      };
      if (part < part_of(0) || part > part_of(passes - 1)) continue;
      const SourceRow source = locate(own_row(), row);
      const auto* own = static_cast<const Words<4>*>(source.data) + lane_index() % across;
      if constexpr (direct) own = Traits::QkUnit::opaque(own);
      for_each_pass([&](int pass, int column) {
        if (part_of(pass) != part) return;
        const bool reads = source.present && is_before(Columns, column);
        if constexpr (direct) {
          const int offset =
              Tile::View::offset(first_row(), own_column()) + Tile::View::offset(row, column);
          Traits::QkUnit::copy_async(&tile, offset, own + column / piece, reads);
        } else if constexpr (scaled) {
          const ScaledRow<Traits> stored{static_cast<const u8*>(source.data),
                                         static_cast<const u8*>(source.scales)};
          held_[row / down][pass] =
              reads ? stored.load(column + own_column(), source.aligned) : Source{};
        } else {
          Words<4>& held = held_[row / down][pass] = {};
          if (reads) held = own[column / piece];
        }
      });
    }
  }

  /// This form takes the `Rows` of a backward kernel.
  ATTNJIT_INLINE void start_rows(Tile& tile, const auto& rows) {
    const int first = Warps<Traits>::own() * band;
    start(tile, [&](int own, int more) {
      return SourceRow{rows.template at<Source>(first + own) + more * rows.tensor->row_stride,
                       more < rows.count - first - own};
    });
  }

  /// Waits for this warp's rows. Those of the other warps are there after the next barrier.
  ATTNJIT_INLINE void finish(Tile& tile) {
    if constexpr (direct) {
      Traits::QkUnit::wait_for_copies();
    } else {
      ATTNJIT_UNROLL
      for (int row = 0; row < band; row += down) {
        for_each_pass([&](int pass, int column) {
          tile.from(first_row(), own_column()).template words<widens ? 8 : 4>(row, column) =
              widened(held_[row / down][pass], column);
        });
      }
    }
  }

 private:
  ATTNJIT_INLINE static int own_row() { return lane_index() / across; }
  ATTNJIT_INLINE static int own_column() { return lane_index() % across * piece; }
  ATTNJIT_INLINE static int first_row() { return Warps<Traits>::own() * band + own_row(); }

  /// Tells whether this lane's piece, in the pass that starts at `column`, lies before `end`.
  ATTNJIT_INLINE static bool is_before(int end, int column) {
    return column + across * piece <= end || column + own_column() < end;
  }

  template <class Visit>
  ATTNJIT_INLINE static void for_each_pass(Visit visit) {
    ATTNJIT_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      if (is_before(Tile::columns, pass * across * piece)) visit(pass, pass * across * piece);
    }
  }

  ATTNJIT_INLINE static auto widened(const auto& narrow, [[maybe_unused]] int column) {
    if constexpr (scaled) {
      return narrow.template widened<Element>(column + own_column());
    } else if constexpr (widens) {
      Words<8> wide;
      ATTNJIT_UNROLL
      for (int i = 0; i < 8; i += 2) {
        const Words<2> four = widen_to<Element, Source>(narrow.at[i / 2]);
        wide.at[i] = four.at[0];
        wide.at[i + 1] = four.at[1];
      }
      return wide;
    } else {
      return narrow;
    }
  }

  Choose<scaled, Source, Words<4>> held_[direct ? 1 : band / down][passes];
};

/// Reads Q straight from global memory, with the interface of a tile in shared memory. It serves
/// units whose lanes each read a run of one row.
template <class Traits>
struct QueriesInPlace {
  const ForwardParams& params;
  const Tile& tile;
  int first_row = 0;
  int first_column = 0;

  ATTNJIT_INLINE QueriesInPlace from(int row, int column) const {
    return {params, tile, first_row + row, first_column + column};
  }

  template <int Count>
  ATTNJIT_INLINE Words<Count> words(int index, int column) const {
    using Element = typename Traits::Element;
    const Row row(tile, params.packing, first_row + index);
    Words<Count> all{};
    ATTNJIT_UNROLL
    for (int first = 0; first < Count; first += 4) {
      const int own = first_column + column + first * 4 / int{sizeof(Element)};
      if (!row.is_query() || own >= Traits::head_dim) continue;
      const auto piece = *reinterpret_cast<const Words<4>*>(row.address<Element>(params.q) + own);
      ATTNJIT_UNROLL
      for (int i = 0; i < 4; ++i) all.at[first + i] = piece.at[i];
    }
    return all;
  }
};

/// The keys of one block that a warp copies. With pages or key lists, each lane looks one up ahead
/// of time. Without, their place is worked out at each use, which spares registers.
template <class Traits>
class KeyBand {
  static constexpr int size = Traits::block_keys / Warps<Traits>::count;
  static constexpr int nowhere = KvSource<Traits>::nowhere;
  static_assert(size <= warp_lanes);

 public:
  ATTNJIT_INLINE KeyBand(const ForwardParams& params, const Tile& tile, int block) : block_(block) {
    const int key = first_key() + lane_index() % size;
    if (looks_up_keys<Traits> && key < tile.sequence.kv_len)
      page_ = KvSource<Traits>(params, tile.sequence).locate(key, 1);
  }

  /// These two return the function by which RowCopy::start() locates the rows.
  ATTNJIT_INLINE auto k_rows(const ForwardParams& params, const Tile& tile) const {
    const KvSource<Traits> source(params, tile.sequence);
    return with_scales(rows<typename Traits::Key>(source.k(first_key()), tile), params,
                       source.k_scales(first_key()), tile);
  }

  ATTNJIT_INLINE auto v_rows(const ForwardParams& params, const Tile& tile) const {
    const KvSource<Traits> source(params, tile.sequence);
    return with_scales(rows<typename Traits::Value>(source.v(first_key()), tile), params,
                       source.v_scales(first_key()), tile);
  }

 private:
  template <class Locate>
  ATTNJIT_INLINE auto with_scales(Locate locate, const ForwardParams& params,
                                  const TensorRef& scales, const Tile& tile) const {
    if constexpr (Traits::scaled_rows) {
      return [locate, locate_scales = rows<u8>(scales, tile), &params](int own, int more) {
        const SourceRow row = locate(own, more);
        return SourceRow{row.data, row.present, row.tensor, locate_scales(own, more).data,
                         params.scales.aligned};
      };
    } else {
      return locate;
    }
  }

  template <class Element>
  ATTNJIT_INLINE auto rows(const TensorRef& tensor, const Tile& tile) const {
    if constexpr (looks_up_keys<Traits>) {
      return [&tensor, page = page_, head = tile.kv_head](int own, int more) {
        const int index = shuffle(page.batch, own + more);
        return SourceRow{tensor.row<Element>(max(index, 0), shuffle(page.row, own + more), head),
                         index != nowhere, &tensor};
      };
    } else {
      return [&tensor, origin = tile.sequence.kv, head = tile.kv_head, first = first_key(),
              end = tile.sequence.kv_len](int own, int more) {
        return SourceRow{tensor.row<Element>(origin.batch, origin.row + first + own, head) +
                             more * tensor.row_stride,
                         more < end - first - own, &tensor};
      };
    }
  }

  ATTNJIT_INLINE int first_key() const {
    return block_ * Traits::block_keys + Warps<Traits>::own() * size;
  }

  int block_;
  Origin page_{nowhere, 0};
};

}  // namespace attnjit::device::warp
