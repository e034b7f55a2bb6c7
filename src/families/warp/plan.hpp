#pragma once

#include <compare>
#include <cstdint>

#include <attnjit/types.hpp>

namespace attnjit {
class KernelFamily;
}

namespace attnjit::warp {

/// One main loop for every GPU whose warps multiply matrices by themselves: mma.sync, MFMA or WMMA.
const KernelFamily& family();

/// The instruction sets that it knows.
enum class MatrixUnit : std::uint8_t { volta, turing, ampere, cdna2, cdna3, cdna4, rdna3, rdna4 };

/// The dtypes in which the two products are made.
struct Operands {
  DType qk = DType::bf16;
  DType pv = DType::bf16;

  auto operator<=>(const Operands&) const = default;
};

/// The head dims of a K and a V that are read as they lie, with any strides and alignment.
struct LooseDims {
  int k = 0;
  int v = 0;

  auto operator<=>(const LooseDims&) const = default;
};

/// The choices in the main loops, forward and backward.
struct Plan {
  static constexpr auto family = warp::family;

  int row_warps = 0;
  int column_warps = 0;  ///< These warps share rows, and divide the columns of O.
  int row_patches = 0;   ///< A warp has 16 rows for each patch.
  int block_keys = 0;
  bool holds_queries = false;  ///< Q stays in registers.
  bool stages_queries = true;  ///< Q goes through shared memory.
  bool split_kv = false;       ///< The tiles are for decode.
  bool values_in_keys = false;
  bool splits_terms = false;    ///< Warps that share rows each sum some of the terms of S.
  bool spreads_copies = false;  ///< K and V are asked for piece by piece, among the products.
  bool prefetches = false;      ///< The backward pass loads a step's rows during the step before.
  bool one_pass = false;        ///< The backward pass adds to dQ as it goes, with atomics.
  MatrixUnit unit{};
  Operands operands{};
  LooseDims loose{};  ///< They are 0 in a kernel that needs aligned rows.

  int warps() const { return row_warps * column_warps; }

  auto operator<=>(const Plan&) const = default;
};

}  // namespace attnjit::warp
