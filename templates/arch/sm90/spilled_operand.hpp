// Steps of a 16-bit A operand of wgmma that the registers have no room for.
#pragma once

#include "arch/sm90/shared_moves.hpp"
#include "arch/sm90/wgmma.hpp"

namespace attnjit::device {

/// It has no swizzle, so a step takes only its own 2 KB: two columns of 16-byte pieces.
template <int Steps>
class alignas(128) SpilledOperand {
  static constexpr int column_bytes = wgmma_rows * 16;

 public:
  /// A warp writes its 16 rows of a step, as load_matrices() left them.
  ATTNJIT_INLINE void store(int step, int warp, const uint4& operand) {
    const int column = 2 * step + lane_index() / 16;
    const int row = warp * 16 + lane_index() % 16;
    store_matrices(shared_address(bytes_) + column * column_bytes + row * 16, operand);
  }

  /// The descriptor counts 16 bytes. Its strides are those between groups of eight rows, and
  /// between the two columns.
  ATTNJIT_INLINE u64 operand(int step) const {
    constexpr u64 strides = u64{8} << 32 | column_bytes / 16 << 16;
    return (strides | shared_address(bytes_) / 16) + 2 * step * column_bytes / 16;
  }

 private:
  u8 bytes_[2 * Steps * column_bytes];
};

}  // namespace attnjit::device
