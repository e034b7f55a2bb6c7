#pragma once

#include <array>

#include <attnjit/attnjit.h>

#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit {

/// The axes of Q, K, V and the output.
enum Axis : std::uint8_t { batch_axis, row_axis, head_axis, column_axis };

/// A forward call whose shapes and options agree with each other.
struct Call {
  Spec spec;
  View q, k, v, out;
  View lse;  ///< With the axes of `out`; empty where the caller wants none.
  double scale = 0;
  int offset = 0;  ///< Query row i stands at key position i + offset.
  int sm_margin = 0;
  bool refuse_simt = false;

  /// Checks all but the pointers.
  static Call checked(const attnjit_forward_args& args);

  /// Checks what can be known of the pointers without a driver.
  void check_pointers() const;

  std::array<const View*, 5> tensors() const { return {&q, &k, &v, &out, &lse}; }
  int batch() const { return q.shape[batch_axis]; }
  int heads() const { return q.shape[head_axis]; }
  int kv_heads() const { return k.shape[head_axis]; }
  int q_len() const { return q.shape[row_axis]; }
  int kv_len() const { return k.shape[row_axis]; }
};

}  // namespace attnjit
