// Parameters of the kernel that converts a tensor to another dtype.
#pragma once

#include "abi/tensor.hpp"

namespace attnjit::device {

inline constexpr int convert_piece = 16;

/// Each is a launch. The first two run only where the largest magnitude is wanted.
enum class ConvertPass : u8 { clear, measure, write };

/// Each pointer but the source may be null.
struct ConvertParams {
  const void* source;
  void* destination;
  const float* source_descale;
  float* destination_descale;
  float* amax;
  i64 count;
  float largest;  ///< Of the destination's dtype, if its descale is to be derived; else 0.
  Format source_format, destination_format;
  ConvertPass pass;
  bool aligned;  ///< Whole pieces can move at a time.
};

}  // namespace attnjit::device
