#pragma once

#include "spec/call.hpp"

namespace attnjit {

/// A call that writes tokens to the slots of a cache. Its tensors have the axes of Q.
struct AppendCall {
  Appending tokens;
  View k_cache, v_cache, slots, q, fault;
  View k_scales, v_scales;
  Descaling descales;
  Spec spec;  ///< It has only the caches' format, and with scales their dtype.

  static AppendCall checked(const attnjit_append_args& padded);

  /// Checks what can be known of the pointers without a driver.
  ViewList checked_tensors() const;
};

}  // namespace attnjit
