// Copies a row of a head, and rotates pairs of its columns on the way.
#pragma once

#include "abi/append.hpp"
#include "arch/piece.hpp"

namespace attnjit::device::common {

/// One head's row of a token, as an offset into its tensor.
struct RowRef {
  void* data;
  i64 offset;
  i64 column_stride;

  ATTNJIT_INLINE RowRef(const TensorRef& tensor, int batch, int row, int head)
      : data(tensor.data),
        offset(tensor.offset(batch, row, head)),
        column_stride(tensor.column_stride) {}

  ATTNJIT_INLINE i64 at(int column) const { return offset + column * column_stride; }
};

/// Both members of a pair lie in the two pieces of one job, so a row may be rotated in place.
template <int Width>
class RowMover {
 public:
  ATTNJIT_INLINE RowMover(const RotaryParams& rotary, Format format)
      : rotary_(rotary), format_(format) {}

  ATTNJIT_INLINE static int jobs(int columns) { return ceil_div(columns, 2 * Width); }

  /// A negative position copies.
  ATTNJIT_INLINE void move(const RowRef& from, const RowRef& to, int columns, int position,
                           int job) const {
    const int first_pair = job * Width;
    const bool rotates = position >= 0 && first_pair < rotary_.pairs;
    const bool halves = rotates && !rotary_.interleaved;
    const int low = halves ? first_pair : 2 * first_pair;
    const int high = halves ? first_pair + rotary_.pairs : low + Width;
    if (low >= columns) return;
    Piece<Width> a = Piece<Width>::load(from.data, format_, from.at(low));
    Piece<Width> b = Piece<Width>::load(from.data, format_, from.at(high < columns ? high : low));
    if (rotates) rotate(a, b, position, first_pair);
    a.store(to.data, format_, to.at(low));
    if (high < columns) b.store(to.data, format_, to.at(high));
  }

 private:
  ATTNJIT_INLINE static Piece<Width> angles(const AnyTensorRef& table, int position,
                                            int first_pair) {
    return Piece<Width>::load(table.data, table.format,
                              RowRef(table, 0, position, 0).at(first_pair));
  }

  ATTNJIT_INLINE static void turn(float& x, float& y, float cos, float sin) {
    const float turned = fma(x, cos, -y * sin);
    y = fma(x, sin, y * cos);
    x = turned;
  }

  ATTNJIT_INLINE void rotate(Piece<Width>& a, Piece<Width>& b, int position, int first_pair) const {
    const Piece<Width> cos = angles(rotary_.cos, position, first_pair);
    const Piece<Width> sin = angles(rotary_.sin, position, first_pair);
    const auto column = [&](int i) -> float& { return (i < Width ? a : b).values[i % Width]; };
    if (rotary_.interleaved) {
      ATTNJIT_UNROLL
      for (int i = 0; i < Width; ++i)
        turn(column(2 * i), column(2 * i + 1), cos.values[i], sin.values[i]);
    } else {
      ATTNJIT_UNROLL
      for (int i = 0; i < Width; ++i) turn(a.values[i], b.values[i], cos.values[i], sin.values[i]);
    }
  }

  const RotaryParams& rotary_;
  Format format_;
};

}  // namespace attnjit::device::common
