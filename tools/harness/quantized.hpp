// The definition of the option `quantize`: the 8-bit problem that a 16-bit one becomes.
#pragma once

#include "harness/reference.hpp"

namespace attnjit::harness {

/// Holds the answer to the rule for 8-bit inputs, on the copies that the manual describes. The
/// library quantises V only for some kernels, so the caller says whether it did.
Verdict judge_quantized(const Problem& given, bool quantises_v, Answer answer,
                        std::int64_t max_rows = 1 << 20);

}  // namespace attnjit::harness
