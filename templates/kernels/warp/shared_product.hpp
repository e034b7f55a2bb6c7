// A product of two matrices in shared memory, of which each of a CTA's warps makes a rectangle.
#pragma once

#include "attention/partials.hpp"
#include "kernels/warp/products.hpp"

namespace attnjit::device::warp {

/// The rectangles are as square as may be, so that each operand that a warp loads serves several
/// patches. With fewer patches than warps, `twins` have the same one, and divide its terms.
template <class Traits, int Rows, int Columns, int Padding>
struct Rectangles {
  using PvUnit = typename Traits::PvUnit;
  static constexpr int padded = round_up(Columns, Padding);
  static constexpr int twins =
      max(Traits::threads / warp_lanes * patch_size * patch_size / (Rows * padded), 1);
  static constexpr int threads = Traits::threads / twins;
  static constexpr bool is_flat = Rows <= 32 && padded % 128 == 0;
  static constexpr int usual_column_warps = padded % 64 == 0 && Rows < padded ? 4 : 2;
  static constexpr int column_warps = is_flat ? 8 : usual_column_warps;
  static constexpr int row_patches = Rows / patch_size / (threads / warp_lanes / column_warps);
  static constexpr int tile_rows = Rows;
  static constexpr int tile_columns = padded / column_warps;
  static constexpr int v_head_dim = Columns;
};

/// Which of the factors has the terms of the sum along its rows.
enum class Terms : u8 { neither, right, both };

/// Head dims are padded so that each warp has a patch of dQ.
template <class Traits, int Rows, int Columns, int Padding = max(2048 / Traits::tile_rows, 32)>
struct SharedProduct : OutputLayout<Rectangles<Traits, Rows, Columns, Padding>> {
  using Shape = Rectangles<Traits, Rows, Columns, Padding>;
  using Base = OutputLayout<Shape>;
  static constexpr bool one_head = true;

  ATTNJIT_INLINE static int twin() { return thread_index() / warp_lanes % Shape::twins; }

  /// It calls meanwhile(i, n) after the i-th of its n steps.
  template <int Depth, Terms Down, class Left, class Right, class Meanwhile = Idle>
  ATTNJIT_INLINE static void add(typename Base::Values& sums, Left& left, Right& right,
                                 const Meanwhile& meanwhile = {}) {
    constexpr int steps = ceil_div(Depth, Shape::twins * Unit::value_depth);
    // A step in fp32 is long. Given several at once, the assembler mixes them and spills. But one
    // of a single patch is a chain of waits, which a second fills.
    constexpr bool one_patch = Shape::row_patches == 1 && Shape::tile_columns == patch_size;
    constexpr int unrolled_steps = is_same<Element, fp32> ? 1 + one_patch : steps;
    ATTNJIT_UNROLL_BY(unrolled_steps)
    for (int step = 0; step < steps; ++step) {
      const int term = (step * Shape::twins + twin()) * Unit::value_depth;
      decltype(Unit::to_p_operand(nullptr)) rows[Shape::row_patches];
      ATTNJIT_UNROLL
      for (int i = 0; i < Shape::row_patches; ++i)
        rows[i] = load_left<Down>(left, i * patch_size, term);
      ATTNJIT_UNROLL
      for (int column = 0; column < Shape::tile_columns; column += patch_size) {
        const auto columns = load_right<Down>(right, column, term);
        ATTNJIT_UNROLL
        for (int i = 0; i < Shape::row_patches; ++i)
          Unit::add_values(sums + Base::patch(i * patch_size, column), rows[i], columns);
      }
      meanwhile(step, steps);
    }
  }

  /// Puts a result into shared memory, as a factor of another product.
  template <class Tile>
  ATTNJIT_INLINE static void share(const typename Base::Values& values, Tile& tile) {
    const auto own = tile.from(Base::first_row(), Base::first_column());
    ATTNJIT_UNROLL
    for (int r = 0; r < Base::rows; ++r) {
      ATTNJIT_UNROLL
      for (int j = 0; j < Base::slots; j += 2) {
        const float first = values[Base::index(r, j)];
        const float second = values[Base::index(r, j + 1)];
        Element* to = own.from(Base::row(r), Base::column(j)).origin;
        if constexpr (is_same<Element, fp32>) {
          *reinterpret_cast<Floats<2>*>(to) = {{first, second}};
        } else {
          *reinterpret_cast<u32*>(to) = pack<Element>(first, second);
        }
      }
    }
  }

 private:
  using Unit = typename Traits::PvUnit;
  using Element = typename Unit::Element;

  template <Terms Down>
  ATTNJIT_INLINE static auto load_left(auto& tile, int row, int term) {
    const int top = Warps<Shape>::first_row();
    if constexpr (Down == Terms::neither) return Unit::load_queries(tile.from(top, 0), row, term);
    constexpr bool transposed = Down == Terms::both;
    return Unit::template load_p_operand<transposed>(
        transposed ? tile.from(0, top) : tile.from(top, 0), row, term);
  }

  template <Terms Down>
  ATTNJIT_INLINE static auto load_right(auto& tile, int column, int term) {
    const int first = Warps<Shape>::first_column();
    if constexpr (Down == Terms::neither) return Unit::load_keys(tile.from(first, 0), column, term);
    return Unit::load_values(tile.from(0, first), term, column);
  }
};

template <class Traits>
using DqProduct = SharedProduct<Traits, Traits::tile_rows, Traits::head_dim>;

/// Where a thread's i-th value lies in a record of the dQ accumulator. The threads take turns, each
/// with as many floats as one atomic addition has.
template <class Traits>
ATTNJIT_INLINE int dq_accum_place(int i) {
  constexpr int width = Traits::atomic_floats;
  return (i / width * Traits::threads + thread_index()) * width + i % width;
}

}  // namespace attnjit::device::warp
