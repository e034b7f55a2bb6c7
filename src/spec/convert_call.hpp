#pragma once

#include "spec/call.hpp"

namespace attnjit {

/// A call that converts a tensor. The input and the output may be too long for a View's shape, so
/// theirs say only where the bytes are.
struct ConvertCall {
  View input, output, input_descale, output_descale, amax;
  std::int64_t count = 0;
  bool derives_descale = false;

  static ConvertCall checked(const attnjit_convert_args& args);

  /// Checks what can be known of the pointers without a driver.
  ViewList checked_tensors() const;
};

}  // namespace attnjit
