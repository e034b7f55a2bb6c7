// How the backward kernel's two consumer warpgroups share each matrix.
#pragma once

#include "abi/backward.hpp"
#include "arch/sm90/wgmma.hpp"
#include "core/fragment.hpp"
#include "kernels/hopper/named_barriers.hpp"

namespace attnjit::device::hopper {

inline constexpr int consumer_warps = 2 * warpgroup_warps;
inline constexpr int consumer_threads = consumer_warps * warp_lanes;
inline constexpr int reducer_warps = 2;

ATTNJIT_INLINE void sync_consumers() { sync_named<consumer_threads>(first_warpgroup_barrier); }

/// The warpgroups' halves of a matrix lie one above the other if it has 128 rows, and side by side
/// if it has 64. A matrix of 64 rows that is not `Shared` is one warpgroup's alone.
template <int Rows, int Columns, bool Shared = true>
struct Halves : WgmmaLayout<Shared && Rows == wgmma_rows ? Columns / 2 : Columns> {
  static constexpr bool side_by_side = Shared && Rows == wgmma_rows;
  static constexpr int own_columns = side_by_side ? Columns / 2 : Columns;
  using Base = WgmmaLayout<own_columns>;

  /// These two give the row and the column at which a warpgroup's half begins.
  ATTNJIT_INLINE static int top(int warpgroup) {
    return Rows == wgmma_rows ? 0 : warpgroup * wgmma_rows;
  }
  ATTNJIT_INLINE static int left(int warpgroup) {
    return side_by_side ? warpgroup * own_columns : 0;
  }

  ATTNJIT_INLINE static int first_row() { return static_cast<u32>(Base::first_row()) % Rows; }
  ATTNJIT_INLINE static int first_column() {
    return left(static_cast<int>(threadIdx.x / warpgroup_threads)) + Base::first_column();
  }

  /// Writes the first `rows` rows and `Used` columns. address(row) gives where a row begins.
  template <int Used, class Address>
  ATTNJIT_INLINE static void store(const float (&values)[own_columns / 2], int rows,
                                   Address address) {
    const int first = left(static_cast<int>(threadIdx.x / warpgroup_threads));
    const int columns = Used == Columns ? own_columns : min(Used - first, own_columns);
    ATTNJIT_UNROLL
    for (int r = 0; r < Base::rows; ++r) {
      const int row = first_row() + Base::row(r);
      Base::store_row(values, r, address(row) + first, row < rows, columns);
    }
  }
};

template <class Traits>
using DqLayout = Halves<Traits::tile_rows, Traits::tile_columns>;

/// The order of a record of the dQ accumulator. Each warp has a stretch, in which its lanes take
/// four floats each in turn. Whole chunks of padding, which only the second warpgroup can have, are
/// left out.
template <class Traits>
class DqAccumPlaces {
  static constexpr int size = Fragment<DqLayout<Traits>>::size;
  static constexpr int unused = (Traits::tile_columns - round_up(Traits::head_dim, 64)) / 2;
  static_assert(unused == 0 || DqLayout<Traits>::side_by_side);

 public:
  /// Tells whether the i-th value of a warp's lanes has a place.
  ATTNJIT_INLINE static bool has(int warp, int i) {
    return i < size - unused || warp < warpgroup_warps;
  }

  /// The place of a lane's first value.
  ATTNJIT_INLINE static int first(int warp, int lane) {
    return (warp * size - max(warp - warpgroup_warps, 0) * unused) * warp_lanes + 4 * lane;
  }
};

/// The place of a lane's first value in a record that holds dQ transposed. Each 16 columns have a
/// stretch, as a warp computes them, in which its lanes take four floats each in turn.
template <class Traits>
ATTNJIT_INLINE int transposed_dq_place(int stretch, int lane) {
  return stretch * 16 * Traits::tile_rows + 4 * lane;
}

}  // namespace attnjit::device::hopper
