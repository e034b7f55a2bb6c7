// How a CTA's warps share a tile: each has some of its rows, and a slice of O's columns. Warps that
// share rows all work out the same S, which spares them any exchange, unless the products are dear.
#pragma once

#include "arch/matrix_unit.hpp"
#include "arch/pairs.hpp"
#include "core/maths.hpp"

namespace attnjit::device::warp {

/// So many neighbouring warps count as one. Only the shape of a shared product may have several.
template <class Shape>
ATTNJIT_INLINE constexpr int count_twins() {
  if constexpr (requires { Shape::twins; }) return Shape::twins;
  return 1;
}

template <class Traits>
struct Warps {
  static constexpr int count = Traits::threads / warp_lanes;
  static constexpr int rows = Traits::row_patches * patch_size;
  static_assert(count / Traits::column_warps * rows == Traits::tile_rows);

  ATTNJIT_INLINE static int own() { return thread_index() / (count_twins<Traits>() * warp_lanes); }
  ATTNJIT_INLINE static int first_row() { return own() / Traits::column_warps * rows; }
  ATTNJIT_INLINE static int first_column() {
    return own() % Traits::column_warps * Traits::tile_columns;
  }
};

/// The layout of a warp's 16 x 16 patches. The columns of `Together` neighbouring ones alternate.
template <class Traits, class Patch, int Columns, int Together>
struct PatchLayout : Patch {
  static constexpr int rows = Traits::row_patches * Patch::rows;
  static constexpr int slots = Columns / patch_size * Patch::slots;
  static_assert(Columns % (Together * patch_size) == 0);

  /// Where the sums of a patch begin, given its first row and column in the warp.
  ATTNJIT_INLINE static constexpr int patch(int row, int column) {
    return (row / patch_size * Columns + column) / patch_size * Patch::rows * Patch::slots;
  }

  ATTNJIT_INLINE static constexpr int index(int r, int j) {
    return patch(r / Patch::rows * patch_size, span(j) + j % Together * patch_size) +
           Patch::index(r % Patch::rows, slot(j));
  }
  ATTNJIT_INLINE static constexpr int row(int r) {
    return r / Patch::rows * patch_size + Patch::row(r % Patch::rows);
  }
  ATTNJIT_INLINE static constexpr int column(int j) {
    return span(j) + Patch::column(slot(j)) * Together + j % Together;
  }
  ATTNJIT_INLINE static int first_row() { return Warps<Traits>::first_row() + Patch::first_row(); }
  ATTNJIT_INLINE static int first_column() { return Patch::first_column() * Together; }

 private:
  ATTNJIT_INLINE static constexpr int slot(int j) { return j / Together % Patch::slots; }
  ATTNJIT_INLINE static constexpr int span(int j) {
    return j / (Together * Patch::slots) * Together * patch_size;
  }
};

template <class Traits>
using ScoreLayout = PatchLayout<Traits, typename Traits::QkUnit::Patch, Traits::block_keys, 1>;

template <class Traits, class Unit = typename Traits::PvUnit>
struct OutputLayout
    : PatchLayout<Traits, typename Unit::Patch, Traits::tile_columns, Unit::value_patches> {
  using Base = PatchLayout<Traits, typename Unit::Patch, Traits::tile_columns, Unit::value_patches>;
  using Values = float[Base::rows * Base::slots];

  ATTNJIT_INLINE static int first_column() {
    return Warps<Traits>::first_column() + Base::first_column();
  }

  /// `destination` must be aligned to eight elements.
  template <class Element>
  ATTNJIT_INLINE static void store_row(const Values& values, int r, Element* destination,
                                       bool enabled) {
    const int end = min(Warps<Traits>::first_column() + Traits::tile_columns, Traits::v_head_dim);
    ATTNJIT_UNROLL
    for (int first = 0; first < Base::slots; first += Unit::run) {
      u32 pairs[Unit::run / 2] = {};
      ATTNJIT_UNROLL
      for (int j = first; j < min(first + Unit::run, Base::slots); j += 2) {
        pairs[(j - first) / 2] =
            pack<Element>(values[Base::index(r, j)], values[Base::index(r, j + 1)]);
      }
      const int column = first_column() + Base::column(first) + Unit::gather_run(pairs);
      if (enabled && column < end) store_run(destination + column, pairs);
    }
  }

  ATTNJIT_INLINE static void store_row(const Values& values, int r, float* destination,
                                       bool enabled) {
    if (enabled) store_floats(values, r, destination + first_column());
  }

  /// Writes this lane's part of row r, unrounded. `destination` is the address of its first column.
  ATTNJIT_INLINE static void store_floats(const Values& values, int r, float* destination) {
    const auto bits = [&](int j) { return __builtin_bit_cast(u32, values[Base::index(r, j)]); };
    ATTNJIT_UNROLL
    for (int j = 0; j < Base::slots; j += 2) {
      if (first_column() + Base::column(j) < Traits::v_head_dim)
        store_run(destination + Base::column(j), {bits(j), bits(j + 1)});
    }
  }
};

}  // namespace attnjit::device::warp
