// Picks the kernel for a call. These functions are pure.
#pragma once

#include <optional>
#include <vector>

#include "resolve/packing.hpp"
#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit {

struct Resolution {
  Traits traits;
  std::string_view reason;        ///< For these tiles.
  std::optional<Error> obstacle;  ///< What kept the call from a faster family.
  Tiles tiles{};
};

/// Throws `unsupported` if the call cannot run as it asks to.
Resolution resolve(const Call& call, Target target, std::optional<Family> forced = {});

/// Every kernel that resolve() can pick for a spec.
std::vector<Traits> list_kernels(const Spec& spec, Target target,
                                 std::optional<Family> forced = {});

}  // namespace attnjit
