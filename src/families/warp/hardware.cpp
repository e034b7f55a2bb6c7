#include "families/warp/hardware.hpp"

namespace attnjit::warp {

std::optional<Hardware> Hardware::of(Target target) {
  using enum MatrixUnit;
  if (target.gfx == 0x90a) return {{cdna2, 64, 64, 110}};
  if (target.gfx == 0x942) return {{cdna3, 64, 64, 304}};
  if (target.gfx == 0x950) return {{cdna4, 160, 160, 256}};
  // What counts as an SM of RDNA is a pair of compute units.
  if (target.gfx >> 4 == 0x110 || target.gfx >> 4 == 0x115) return {{rdna3, 64, 128, 48}};
  if (target.gfx >> 4 == 0x120) return {{rdna4, 64, 128, 32}};
  if (target.sm < 70) return std::nullopt;
  if (target.sm < 75) return {{volta, 96, 96, 84}};
  if (target.sm < 80) return {{turing, 64, 64, 72}};
  if (target.sm == 80 || target.sm == 87) return {{ampere, 163, 164, 128}};
  if (target.sm >= 90 && target.sm <= 110) return {{ampere, 227, 228, 160}};
  return {{ampere, 99, 100, 192}};
}

bool Hardware::multiplies(DType dtype) const {
  if (dtype == DType::fp16) return true;
  if (dtype == DType::fp32) return unit == MatrixUnit::ampere;
  if (unit <= MatrixUnit::turing) return false;
  return dtype == DType::bf16 || (unit != MatrixUnit::cdna2 && unit != MatrixUnit::rdna3);
}

int Hardware::qk_depth(DType operand) const {
  return (is_cdna() || operand == DType::fp32 ? 64 : 32) / element_bytes(operand);
}

int Hardware::tile_bytes(int rows, int columns, DType operand) const {
  const int bytes = columns * element_bytes(operand);
  return rows * (unit == MatrixUnit::cdna4 ? bytes / 64 * 64 + 32 : bytes + 16);
}

}  // namespace attnjit::warp
