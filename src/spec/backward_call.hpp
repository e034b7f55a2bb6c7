#pragma once

#include <algorithm>

#include "spec/call.hpp"

namespace attnjit {

/// A backward call whose gradients agree with its forward call. Each has the axes of its tensor.
struct BackwardCall {
  Call forward;  ///< Its spec is that of the backward kernels.
  View d_out, d_q, d_k, d_v, d_lse, d_bias, d_sinks;
  std::vector<View> d_mod_inputs;  ///< Empty, or in the order of the inputs. Some are not given.
  bool deterministic = false;

  /// Checks everything but the pointers, which a query does not have.
  static BackwardCall checked(const attnjit_backward_args& args,
                              const attnjit_forward_args& forward_args);

  ViewList checked_tensors() const;

  /// The tensors that are read or written in whole rows.
  std::array<const View*, 8> matrices() const {
    return {&forward.q, &forward.k, &forward.v, &forward.out, &d_out, &d_q, &d_k, &d_v};
  }

  int heads() const { return forward.heads(); }
  bool has_scores() const { return !forward.q.empty() && !forward.k.empty(); }
  bool writes_nothing() const {
    return d_q.empty() && d_k.empty() && d_bias.empty() && d_sinks.empty() &&
           std::ranges::all_of(d_mod_inputs, &View::empty);
  }
};

/// Fills in `d_mod_inputs`, once the rest of the call is checked.
void check_mod_gradients(const attnjit_backward_args& args, BackwardCall& call);

}  // namespace attnjit
