// The arguments of Runtime::convert.
#pragma once

#include <attnjit/types.hpp>

// NOLINTBEGIN(readability-redundant-member-init)
namespace attnjit::inline v3 {

/// output = input * input_descale / output_descale. The descales are optional, and fp32 [1].
struct ConvertArgs {
  Tensor input{};   ///< Contiguous, of any size.
  Tensor output{};  ///< Contiguous, in the input's shape. Optional with `amax`.
  Tensor input_descale{};
  Tensor output_descale{};
  Tensor amax{};  ///< Optional: fp32 [1]; set to the largest magnitude of input * input_descale.
  bool derive_descale = false;  ///< First set output_descale so that this just fits 8 bits.

  attnjit_convert_args to_c() const {
    return {.size = sizeof(attnjit_convert_args),
            .input = input.to_c(),
            .output = output.to_c(),
            .input_descale = input_descale.to_c(),
            .output_descale = output_descale.to_c(),
            .amax = amax.to_c(),
            .derive_descale = derive_descale ? 1 : 0};
  }
};

}  // namespace attnjit::inline v3
// NOLINTEND(readability-redundant-member-init)
