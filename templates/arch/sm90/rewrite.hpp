// Rewrites tiles in shared memory into what the tensor cores can multiply.
#pragma once

#include "arch/sm90/shared_moves.hpp"
#include "arch/sm90/shared_tile.hpp"
#include "arch/sm90/wgmma.hpp"

namespace attnjit::device {

/// Calls store(i, load(i)) for each i, with `Ahead` loads in flight.
template <int Count, int Ahead, class Load, class Store>
ATTNJIT_INLINE void move_pieces(Load load, Store store) {
  decltype(load(0)) held[Ahead];
  ATTNJIT_UNROLL
  for (int i = 0; i < Count + Ahead; ++i) {
    if (i >= Ahead) store(i - Ahead, held[i % Ahead]);
    if (i < Count) held[i % Ahead] = load(i);
  }
  fence_async_proxy();
}

/// Widens an 8-bit tile to fp16. Each of `Warps` warps calls it. Eight neighbouring lanes take a
/// row each, and so miss each other's banks.
template <int Warps, int Ahead, class Element, int Rows, int Columns>
ATTNJIT_INLINE void widen_tile(SharedTile<Element, Rows, Columns>& from,
                               SharedTile<fp16, Rows, Columns>& to, int warp) {
  static_assert(Rows % (8 * Warps) == 0);
  constexpr int chunks = SharedTile<fp16, Rows, Columns>::chunks;
  const int row = warp * 8 + lane_index() % 8;
  const u32 source = from.piece(row, lane_index() / 8);
  const u32 target = to.piece(row, lane_index() / 8 * 2);
  const auto rows = [](int i) { return i / chunks * 8 * Warps; };
  move_pieces<Rows / 8 / Warps * chunks, Ahead>(
      [&](int i) {
        return load_piece(from.stepped(source, i % chunks / 2, rows(i), i % chunks % 2 * 4));
      },
      [&](int i, const uint4& narrow) {
        const auto write = [&](int half, uint2 low, uint2 high) {
          store_piece(to.stepped(target, i % chunks, rows(i), half),
                      {low.x, low.y, high.x, high.y});
        };
        write(0, widen_four<Element>(narrow.x), widen_four<Element>(narrow.y));
        write(1, widen_four<Element>(narrow.z), widen_four<Element>(narrow.w));
      });
}

/// With `Warps` warps, transposes 8-bit elements, 32 rows by 16 columns at a time. The
/// rows come out in the order that WgmmaLayout::to_operand() asks for.
///
/// The load leaves a lane with two columns of four rows. A matrix of all the even columns would
/// meet itself in the banks, so its second half takes odd ones.
template <int Warps, int Ahead, class Element, int Rows, int Columns, int PaddedColumns>
ATTNJIT_INLINE void transpose_tile(SharedTile<Element, Rows, Columns>& from,
                                   SharedTile<Element, PaddedColumns, Rows>& to, int warp) {
  static_assert(Rows % 32 == 0 && PaddedColumns % 64 == 0);
  constexpr int bands = Rows / 32;
  const int lane = lane_index();
  const u32 first = lane < 16 ? 0x6420 : 0x7531;
  const u32 second = first ^ 0x1111;
  const int column = warp * 16 + lane % 8 * 2 + (lane / 8 ^ lane / 4) % 2;
  const u32 source = from.piece(lane, warp);
  const u32 target = to.piece(column, lane / 16);
  move_pieces<PaddedColumns / (16 * Warps) * bands, Ahead>(
      [&](int i) {
        const int index = i / bands * Warps;
        return load_matrices<true>(from.stepped(source, index / 8, i % bands * 32, index % 8));
      },
      [&](int i, const uint4& m) {
        const int band = i % bands;
        store_matrices(to.stepped(target, band / 4, i / bands * 16 * Warps, band % 4 * 2),
                       {pick_bytes(m.x, m.y, first), pick_bytes(m.x, m.y, second),
                        pick_bytes(m.z, m.w, first), pick_bytes(m.z, m.w, second)});
      });
}

/// A warpgroup clears what transpose_tile() made of the rows from `first_row`.
template <class Element, int Columns, int Rows>
ATTNJIT_INLINE void clear_transposed_rows(SharedTile<Element, Columns, Rows>& tile, int first_row) {
  const int thread = thread_index() % warpgroup_threads;
  const int pair = thread % 8;
  ATTNJIT_NO_UNROLL
  for (int piece = first_row / 16; piece < Rows / 16; ++piece) {
    const int kept = first_row - (piece * 16 + pair % 2 * 8 + pair / 2 * 2);
    ATTNJIT_NO_UNROLL
    for (int column = thread / 8; column < Columns; column += warpgroup_threads / 8) {
      const u32 bytes = tile.stepped(tile.piece(column, piece % 8), piece / 8, 0, 0) + 2 * pair;
      if (kept < 1) clear_byte(bytes);
      if (kept < 2) clear_byte(bytes + 1);
    }
  }
  fence_async_proxy();
}

/// The four lanes that share a row make it fp16, scaled by a power of two so that its largest
/// element is just within range. Returns the row's new unit.
template <int Rows, int Columns>
ATTNJIT_INLINE float rewrite_in_fp16(SharedTile<bf16, Rows, Columns>& tile, int row) {
  const u32 first = tile.piece(row, lane_index() % 4 * 2);
  const auto for_each_piece = [&](auto visit) {
    ATTNJIT_NO_UNROLL
    for (int chunk = 0; 64 * chunk + lane_index() % 4 * 16 < Columns; ++chunk) {
      visit(tile.stepped(first, chunk, 0, 0));
      visit(tile.stepped(first, chunk, 0, 1));
    }
  };
  const auto low = [](u32 pair) { return __uint_as_float(pair << 16); };
  const auto high = [](u32 pair) { return __uint_as_float(pair & 0xffff0000); };

  float amax = 0x1p-100F;
  for_each_piece([&](u32 address) {
    const uint4 piece = load_piece(address);
    const auto larger = [&](u32 pair) { return max(abs(low(pair)), abs(high(pair))); };
    amax = max(amax,
               max(max(larger(piece.x), larger(piece.y)), max(larger(piece.z), larger(piece.w))));
  });
  constexpr u32 exponent_bits = 0x7f800000;
  const u32 unit = (__float_as_uint(RowLanes<4>::row_max(amax)) & exponent_bits) - (14 << 23);
  const float factor = __uint_as_float((254 << 23) - unit);
  for_each_piece([&](u32 address) {
    const auto scaled = [&](u32 pair) {
      return pack<fp16>(low(pair) * factor, high(pair) * factor);
    };
    const uint4 old = load_piece(address);
    store_piece(address, {scaled(old.x), scaled(old.y), scaled(old.z), scaled(old.w)});
  });
  fence_async_proxy();
  return __uint_as_float(unit);
}

/// The four lanes that share a 16-bit row put every sixteen columns in the order in which
/// load_matrices() and widen_four() leave an 8-bit row: 0 1 4 5, 8 9 12 13, 2 3 6 7, 10 11 14 15.
template <class Element, int Rows, int Columns>
ATTNJIT_INLINE void interleave_columns(SharedTile<Element, Rows, Columns>& tile, int row) {
  static_assert(Columns % 16 == 0, "no column may move into the padding");
  const u32 first = tile.piece(row, lane_index() % 4 * 2);
  ATTNJIT_UNROLL
  for (int chunk = 0; chunk < tile.chunks; ++chunk) {
    const uint4 low = load_piece(tile.stepped(first, chunk, 0, 0));
    const uint4 high = load_piece(tile.stepped(first, chunk, 0, 1));
    store_piece(tile.stepped(first, chunk, 0, 0), {low.x, low.z, high.x, high.z});
    store_piece(tile.stepped(first, chunk, 0, 1), {low.y, low.w, high.y, high.w});
  }
  fence_async_proxy();
}

/// The same for the order in which load_matrices() and spread_e2m1() leave a 4-bit row. Of every 32
/// columns, piece i gets i, i + 4, i + 8 and so on. It writes whole chunks, as the product reads
/// them. The row before may thus have spilled into the padding, so that is taken for zeros.
template <class Element, int Rows, int Columns>
ATTNJIT_INLINE void spread_columns(SharedTile<Element, Rows, Columns>& tile, int row) {
  const int own = lane_index() % 4;
  ATTNJIT_UNROLL
  for (int first = 0; first < tile.chunks * 128; first += 64) {
    const bool is_padding = first + 16 * own >= 2 * Columns;
    const uint4 x = is_padding ? uint4{} : load_piece(tile.address(row, first + 16 * own));
    sync_warp();
    const u32 pairs[] = {pick_bytes(x.x, x.z, 0x5410), pick_bytes(x.x, x.z, 0x7632),
                         pick_bytes(x.y, x.w, 0x5410), pick_bytes(x.y, x.w, 0x7632)};
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i) store_word(tile.address(row, first + 16 * i + 4 * own), pairs[i]);
  }
  fence_async_proxy();
}

}  // namespace attnjit::device
