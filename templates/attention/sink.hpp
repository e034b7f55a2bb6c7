// Reads the attention sinks, whose dtype is known only at run time.
#pragma once

#include "abi/forward.hpp"
#include "core/numbers.hpp"

namespace attnjit::device {

ATTNJIT_INLINE float sink_of(const ScoreParams& score, int head) {
  if (score.sink_format == Format::fp32) return static_cast<const float*>(score.sinks)[head];
  const u16 bits = static_cast<const u16*>(score.sinks)[head];
  return score.sink_format == Format::bf16 ? widen(bf16{bits}) : widen(fp16{bits});
}

}  // namespace attnjit::device
