// Picks the kernel for a call. These functions are pure.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "resolve/packing.hpp"
#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit {

/// The sequences of a mixed batch that have at most `tiles.max_q` rows.
struct Decodes {
  Traits traits;
  Tiles tiles;
};

// NOLINTBEGIN(readability-redundant-member-init)
struct Resolution {
  Traits traits;
  std::string_view reason;        ///< For these tiles.
  std::optional<Error> obstacle;  ///< What kept the call from a faster family.
  Tiles tiles{};
  std::optional<Decodes> decodes{};  ///< Where a second kernel takes them.
};
// NOLINTEND(readability-redundant-member-init)

/// Throws `unsupported` if the call cannot run as it asks to.
Resolution resolve(const Call& call, Target target, std::optional<Family> forced = {});

/// Every kernel that resolve() can pick for a spec, and all that may run beside it.
std::vector<Traits> list_kernels(const Spec& spec, Target target,
                                 std::optional<Family> forced = {});

/// Those of several specs, each kernel once. A spec's main kernels come before its helpers.
std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 std::optional<Family> forced);

}  // namespace attnjit
