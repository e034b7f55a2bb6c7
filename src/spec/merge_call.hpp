#pragma once

#include <vector>

#include "spec/call.hpp"

namespace attnjit {

/// A call that merges results over different keys. Its tensors have the axes of Q.
struct MergeCall {
  struct State {
    View out, lse;
  };

  std::vector<State> parts;
  State merged;

  static MergeCall checked(const attnjit_merge_args& args);

  /// Checks what can be known of the pointers without a driver.
  ViewList checked_tensors() const;
};

}  // namespace attnjit
