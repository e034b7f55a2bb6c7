// The driver's description of a tensor, and where TMA finds a box of it.
#pragma once

#include <span>
#include <vector>

#include "backend/vendor.hpp"
#include "emulated/ptx/shared_memory.hpp"

#pragma GCC visibility push(default)
namespace emulated::ptx {

/// The arguments of cuTensorMapEncodeTiled, with the driver's numbers for the choices.
struct TiledArguments {
  int type;
  std::uint32_t rank;
  void* data;
  const std::uint64_t* extents;
  const std::uint64_t* strides;  ///< In bytes, from the second axis on.
  const std::uint32_t* box;
  const std::uint32_t* steps;
  int interleave;
  int swizzle;
  int promotion;
  int fill;
};

/// It prints why it refuses: the driver's rule that is broken, or the feature that it lacks.
attnjit::vendor::Result encode_tensor_map(void* map, const TiledArguments& arguments);

/// A piece of shared memory, and its place in global memory.
struct Transfer {
  Address shared;
  char* global;
  int bytes;  ///< That lie within the tensor.
};

/// `corner` has an index for each axis, innermost first.
std::vector<Transfer> box_transfers(const void* map, std::span<const int> corner, Address shared);

void require_tensor_map(const void* map);

bool holds_fp32(const void* map);

}  // namespace emulated::ptx
#pragma GCC visibility pop
