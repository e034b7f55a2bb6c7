// The gradients of attention in fp64, and the accuracy rule that holds kernels to them.
#pragma once

#include "harness/reference.hpp"

namespace attnjit::harness {

/// The gradients that a backward call is given.
struct Upstream {
  Array d_out;
  std::optional<Array> d_lse;

  static Upstream random(const Problem& problem, std::uint32_t seed, bool with_lse = false);
};

/// Each has the shape of the problem's own array.
struct Gradients {
  Array d_q, d_k, d_v;
  std::optional<Array> d_bias, d_sinks;
};

struct GradientVerdict {
  bool passed = true;
  std::string text;
};

/// Each may be off by three times the error of plain attention in the dtype, plus one unit in the
/// last place (16 in fp32). Plain attention rounds the scores, the weights, the output and the
/// gradients of all three, and keeps the output and an fp32 LSE for its backward pass.
GradientVerdict judge(const Problem& problem, const Upstream& upstream, const Gradients& gradients);

}  // namespace attnjit::harness
