// The gradients of attention in fp64, and the accuracy rule that holds kernels to them.
#pragma once

#include <array>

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
  Array out;  ///< The output that they were worked out from.
  std::map<std::string, Array> d_mod_inputs;
};

struct GradientVerdict {
  bool passed = true;
  std::string text;
};

/// Each may be off by three times the error of plain attention in the dtype, plus one unit in the
/// last place. Plain attention rounds the scores, the weights, the output and the gradients of all
/// three, and keeps the output and an fp32 LSE for its backward pass. In fp32 it is 16 units, of
/// the largest term if that exceeds the gradient.
///
/// The output is an input of the backward pass, so the rule is applied with it as given. From 8
/// rows on, each gradient must also meet it against the true one. The gradients of a bias or of
/// sinks may be so few numbers that plain attention's error is near 0 by luck, so for those the
/// ideal fused kernel's error counts where it is the larger.
GradientVerdict judge(const Problem& problem, const Upstream& upstream, const Gradients& gradients);

/// One yardstick each for dQ, dK and dV, taken end to end.
std::array<FusedYardstick, 3> gradient_yardsticks(const Problem& problem, const Upstream& upstream);

}  // namespace attnjit::harness
