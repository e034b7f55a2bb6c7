// The arguments of Runtime::backward, beside those of the forward call. docs/training.md gives each
// field's meaning.
#pragma once

#include <string>
#include <vector>

#include <attnjit/attnjit.h>
#include <attnjit/types.hpp>

// NOLINTBEGIN(readability-redundant-member-init)
namespace attnjit::inline v3 {

/// Each gradient has the shape of its tensor. All but the first four are optional.
struct BackwardArgs {
  Tensor d_out{};
  Tensor d_q{};
  Tensor d_k{};
  Tensor d_v{};
  Tensor d_lse{};    ///< An input, in fp32.
  Tensor d_bias{};   ///< fp32 [batch, heads, q_len, kv_len]; it sums over axes of 1.
  Tensor d_sinks{};  ///< fp32 [heads]
  std::string score_mod_derivative{};
  bool deterministic = false;                     ///< Repeated calls give the same bits.
  std::vector<attnjit_mod_input> d_mod_inputs{};  ///< Contiguous fp32; made by mod_input().

  /// It borrows from this and from `forward`.
  attnjit_backward_args to_c(const attnjit_forward_args& forward) const {
    return {.size = sizeof(attnjit_backward_args),
            .forward = &forward,
            .d_out = d_out.to_c(),
            .d_q = d_q.to_c(),
            .d_k = d_k.to_c(),
            .d_v = d_v.to_c(),
            .d_lse = d_lse.to_c(),
            .d_bias = d_bias.to_c(),
            .d_sinks = d_sinks.to_c(),
            .score_mod_derivative =
                score_mod_derivative.empty() ? nullptr : score_mod_derivative.c_str(),
            .deterministic = deterministic ? 1 : 0,
            .d_mod_inputs = d_mod_inputs.data(),
            .d_mod_input_count = d_mod_inputs.size()};
  }
};

}  // namespace attnjit::inline v3
// NOLINTEND(readability-redundant-member-init)
