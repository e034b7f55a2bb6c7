// What the warp family needs of an instruction set.
#pragma once

#include "attention/fragment.hpp"

namespace attnjit::device {

/// Part of a matrix. A lane moves one to its own place first, so that all further indices are
/// constants, and cost neither an instruction nor a register.
template <class Element, int Stride>
struct TileView {
  Element* origin;

  /// In bytes.
  ATTNJIT_INLINE static constexpr int offset(int row, int column) {
    return (row * Stride + column) * int{sizeof(Element)};
  }

  ATTNJIT_INLINE TileView from(int row, int column) const {
    return {origin + (row * Stride + column)};
  }

  template <int Count>
  ATTNJIT_INLINE Words<Count>& words(int row, int column) const {
    return *reinterpret_cast<Words<Count>*>(from(row, column).origin);
  }
};

/// A matrix in shared memory. Each row starts an odd number of 16 bytes after the one before, so
/// eight rows miss each other's banks.
template <class Stored, int Rows, int Columns>
struct alignas(16) PaddedTile {
  using Element = Stored;
  using View = TileView<Element, Columns + 16 / sizeof(Element)>;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static_assert(Columns * sizeof(Element) % 32 == 0);

  ATTNJIT_INLINE View from(int row, int column) { return View{elements}.from(row, column); }

  Element elements[View::offset(Rows, 0) / sizeof(Element)];
};

inline constexpr int patch_size = 16;

/// A warp's matrix unit, for one type of element. It adds products to patches of 16 x 16 sums,
/// which lie on its lanes as `Patch` says.
///
/// - One product of queries and keys sums `score_depth` terms.
/// - One product of weights and values sums `value_depth` keys, into `value_patches` patches whose
///   columns alternate.
/// - gather_run() leaves a lane with `run` neighbouring columns of the output, and returns how far
///   that moved its first one.
/// - Weights are multiplied by `weight_gain` on their way in.
/// - One that `copies_async` also has settled(), copy_async() and wait_for_copies().
template <class U>
concept MatrixUnit =
    RowLayout<typename U::Patch> &&
    requires(TileView<typename U::Element, 64> tile, typename U::Sum* scores, float* floats, int i,
             u32 (&pairs)[U::run / 2]) {
      U::score_depth + U::value_depth + U::value_patches + U::weight_gain + U::copies_async;
      U::add_scores(scores, U::load_queries(tile, i, i), U::load_keys(tile, i, i));
      U::add_values(floats, U::to_weights(floats), U::load_values(tile, i, i));
      i = U::gather_run(pairs);
      U::pin(*scores);
    };

}  // namespace attnjit::device
