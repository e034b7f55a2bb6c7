// A matrix in shared memory, in the swizzle that TMA writes and wgmma reads.
#pragma once

#include "arch/sm90/shared_moves.hpp"
#include "arch/sm90/tma.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// The columns come in chunks. A chunk's rows are 128 bytes, made of eight 16-byte pieces whose
/// index is XORed with the row's, which spreads a column over the banks. A matrix of up to 64 bytes
/// a row may have that `Swizzle` instead, in which two rows share each number that is XORed.
///
/// TMA brings only the `Loaded` columns, and leaves the padding after them as it is.
template <class Element, int Rows, int Columns, int Swizzle = 128, int Loaded = Columns>
class alignas(1024) SharedTile {
  static_assert(Rows % 8 == 0);
  static_assert(Swizzle == 128 || (Swizzle == 64 && Columns * sizeof(Element) <= 64));
  static constexpr int row_bytes = Swizzle;
  static constexpr int chunk_columns = row_bytes / sizeof(Element);
  static constexpr int chunk_bytes = Rows * row_bytes;
  static constexpr int loaded_bytes = round_up(Loaded * int{sizeof(Element)}, 16);
  static constexpr int loaded_chunks = ceil_div(loaded_bytes, row_bytes);

 public:
  using Stored = Element;
  static constexpr int chunks = (Columns + chunk_columns - 1) / chunk_columns;

  /// The address of a piece of the first chunk.
  ATTNJIT_INLINE u32 piece(int row, int index) const {
    return shared_address(bytes_) + row * row_bytes + (index ^ row % 8U / (128 / Swizzle)) * 16;
  }

  /// The address of any byte of a row.
  ATTNJIT_INLINE u32 address(int row, u32 byte) const {
    return piece(row, byte % row_bytes / 16) + byte / row_bytes * chunk_bytes + byte % 16;
  }

  /// Moves a piece's address on by whole chunks and by a multiple of eight rows, and XORs its
  /// index. For constant steps that takes no register beside the address.
  ATTNJIT_INLINE static u32 stepped(u32 piece, int chunk, int rows, int index) {
    return (piece ^ index * 16) + chunk * chunk_bytes + rows * row_bytes;
  }

  /// Makes the one arrival that the barrier needs, for TMA loads of this many rows in all.
  ATTNJIT_INLINE static void expect_rows(int rows, Barrier& loaded) {
    loaded.arrive_expecting(rows * loaded_bytes);
  }

  /// Starts copying one of the maps' boxes, whose columns start at 0, to the rows from `row`. Rows
  /// outside the tensor read as zero.
  ATTNJIT_INLINE void load(const RowMaps& maps, const int (&corner)[3], int row, bool read_once,
                           Barrier& loaded) {
    const u32 first = shared_address(bytes_) + row * row_bytes;
    if (read_once) {
      ATTNJIT_UNROLL
      for (int i = 0; i < loaded_chunks; ++i)
        tma_load_once(first + i * chunk_bytes, map_of(maps, i), i * chunk_columns, corner, loaded);
    } else {
      ATTNJIT_UNROLL
      for (int i = 0; i < loaded_chunks; ++i)
        tma_load(first + i * chunk_bytes, map_of(maps, i), i * chunk_columns, corner, loaded);
    }
  }

  /// Starts copying a box that fills the tile, and makes the arrival for it.
  ATTNJIT_INLINE void load_whole(const RowMaps& maps, const int (&corner)[3], Barrier& loaded) {
    expect_rows(Rows, loaded);
    load(maps, corner, 0, false, loaded);
  }

  /// Starts copying whole chunks of a box whose columns start at `column`.
  ATTNJIT_INLINE void load_from(const TensorMap& map, int column, const int (&corner)[3],
                                Barrier& loaded) {
    static_assert(loaded_bytes == chunks * row_bytes);
    ATTNJIT_UNROLL
    for (int i = 0; i < chunks; ++i)
      tma_load(shared_address(bytes_) + i * chunk_bytes, map, column + i * chunk_columns, corner,
               loaded);
  }

  /// A warp starts copying `Count` rows by cp.async, to those from `first_row`, a multiple of
  /// eight. Lane i points to row i, or is null for a row of zeros. A lane takes `Bytes` at a time,
  /// and 16 of each chunk in all, since a row's address costs far more instructions than a copy.
  template <int Count, int Bytes = 16>
  ATTNJIT_INLINE void gather(const Element* own_row, int first_row) {
    constexpr int across = row_bytes / 16;
    constexpr int turns = 16 / Bytes;
    constexpr int pieces = Columns * sizeof(Element) / Bytes;
    const int index = lane_index() % across;
    ATTNJIT_UNROLL
    for (int top = 0; top < Count; top += warp_lanes / across) {
      const int row = top % 8 + lane_index() / across;
      const u64 source = shuffle(reinterpret_cast<u64>(own_row), top / 8 * 8 + row);
      const u32 target = piece(first_row + row, index / turns) + index % turns * Bytes;
      ATTNJIT_UNROLL
      for (int i = 0; i < chunks * turns; ++i) {
        const bool is_padding = (i + 1) * across > pieces && i * across + index >= pieces;
        gather_piece<Bytes>(stepped(target, i / turns, top / 8 * 8, i % turns * across / turns),
                            source + i64{index} * Bytes + i64{i} * across * Bytes,
                            source != 0 && !is_padding);
      }
    }
  }

  /// Starts copying the same box of two maps, side by side: `left_chunks` from the first, and any
  /// chunks that remain from the second.
  ATTNJIT_INLINE void load_joined(const RowMaps& left, int left_chunks, const RowMaps& right,
                                  const int (&corner)[3], Barrier& loaded) {
    ATTNJIT_UNROLL
    for (int i = 0; i < chunks; ++i) {
      const bool is_left = i == 0 || i < left_chunks;
      tma_load(shared_address(bytes_) + i * chunk_bytes, map_of(is_left ? left : right, i),
               (is_left ? i : i - left_chunks) * chunk_columns, corner, loaded);
    }
  }

  ATTNJIT_INLINE static void prefetch(const RowMaps& maps, const int (&corner)[3]) {
    ATTNJIT_UNROLL
    for (int i = 0; i < loaded_chunks; ++i)
      tma_prefetch(map_of(maps, i), i * chunk_columns, corner);
  }

  ATTNJIT_INLINE static void prefetch_maps(const RowMaps& maps) {
    if constexpr (loaded_bytes >= row_bytes) device::prefetch(maps.whole);
    if constexpr (loaded_bytes % row_bytes != 0) device::prefetch(maps.partial);
  }

  ATTNJIT_INLINE static void prefetch_joined_maps(const RowMaps& left, int left_chunks,
                                                  const RowMaps& right) {
    device::prefetch(map_of(left, 0));
    if constexpr (chunks > 1)
      device::prefetch(map_of(left_chunks == chunks ? left : right, chunks - 1));
  }

  /// Threads together clear what TMA leaves out of each row, up to a multiple of `Bytes`.
  template <int Bytes = chunks * row_bytes>
  ATTNJIT_INLINE void clear_padding(int thread, int threads) {
    constexpr int pieces = (round_up(loaded_bytes, Bytes) - loaded_bytes) / 16;
    if constexpr (pieces > 0) {
      ATTNJIT_NO_UNROLL
      for (int i = thread; i < Rows * pieces; i += threads)
        store_piece(address(i / pieces, loaded_bytes + i % pieces * 16), {});
      fence_async_proxy();
    }
  }

  /// Threads clear the rows from `first_row` on together.
  ATTNJIT_INLINE void clear_rows(int first_row, int thread, int threads) {
    ATTNJIT_NO_UNROLL
    for (int at = first_row * row_bytes + thread * 16; at < chunk_bytes; at += threads * 16) {
      ATTNJIT_UNROLL
      for (int chunk = 0; chunk < chunks; ++chunk)
        *reinterpret_cast<uint4*>(bytes_ + chunk * chunk_bytes + at) = {};
    }
    fence_async_proxy();
  }

  /// The wgmma operand that sums over bytes [32 * step, 32 * step + 32) of the rows from `row`.
  ATTNJIT_INLINE u64 column_operand(int step, int row = 0) const {
    return descriptor(row * row_bytes, 16) + (step / 4 * chunk_bytes + step % 4 * 32) / 16;
  }

  /// The same operand for a row that is a constant, whose offset can join that of the step.
  ATTNJIT_INLINE u64 fixed_column_operand(int step, int row) const {
    return column_operand(step) + row * row_bytes / 16;
  }

  /// The transposed 16-bit wgmma operand that sums over rows [16 * step, 16 * step + 16), with the
  /// columns from `column`. They start a chunk, or stay within one.
  ATTNJIT_INLINE u64 row_operand(int step, int column) const {
    const int offset = column / chunk_columns * chunk_bytes + column % chunk_columns * 2;
    return descriptor(offset, chunk_bytes) + step * row_bytes;
  }

  /// A warp replaces each pair of elements in its 16 rows with change(pair).
  template <class Change>
  ATTNJIT_INLINE void transform_rows(int first_row, Change change) {
    static_assert(Swizzle == 128);
    ATTNJIT_NO_UNROLL
    for (int i = 0; i < chunks * 16; ++i) {
      u8* row = bytes_ + i / 16 * chunk_bytes + (first_row + i % 16) * row_bytes;
      u32& pair = reinterpret_cast<u32*>(row)[lane_index()];
      pair = change(pair);
    }
    fence_async_proxy();
  }

 private:
  ATTNJIT_INLINE static const TensorMap& map_of(const RowMaps& maps, int chunk) {
    return chunk < loaded_bytes / row_bytes ? maps.whole : maps.partial;
  }

  /// Addresses count 16 bytes. The high word says: 1024 bytes between groups of eight rows, and
  /// the 128-byte swizzle.
  ATTNJIT_INLINE u64 descriptor(int offset, u32 chunk_stride) const {
    static_assert(Swizzle == 128);
    constexpr u64 high = u64{1} << 62 | u64{1024 / 16} << 32;
    return high | ((shared_address(bytes_) + offset) / 16 | chunk_stride / 16 << 16);
  }

  u8 bytes_[chunks * chunk_bytes];
};

}  // namespace attnjit::device
