// Picks the kernel for a call. These functions are pure.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "resolve/packing.hpp"
#include "resolve/shapes.hpp"
#include "resolve/traits.hpp"
#include "spec/call.hpp"
#include "spec/workload.hpp"

namespace attnjit {

/// By a workload's bucket, and the class of the call.
using TunedTiles = std::map<std::pair<Workload, ShapeClass>, Traits>;

/// What overrules the resolver.
struct Forced {
  std::optional<Family> family;
  std::optional<Target> warp_target;  ///< Whose tiles and instructions the warp family takes.
  std::map<std::pair<Target, Spec>, TunedTiles> tuned;

  Forced() = default;
  Forced(Family only) : family(only) {}  // NOLINT(*-explicit-*)
};

/// The one that a target tries before simt.
Family first_family(Target target, const Forced& forced);

/// Where that is simt.
void require_simt_allowed(const Call& call);

/// The target whose limits hold.
Target model_of(const Spec& spec, Target target, Family family, const Forced& forced);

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

/// By the default rules of the first family, which must have no obstacle.
Resolution usual_tiles(const Spec& spec, Target target, const Forced& forced, ShapeClass shape,
                       bool values_in_keys);

/// Throws `unsupported` if the call cannot run as it asks to.
Resolution resolve(const Call& call, Target target, const Forced& forced = {});

/// Every kernel that resolve() can pick for a spec, and all that may run beside it.
std::vector<Traits> list_kernels(const Spec& spec, Target target, const Forced& forced = {});

/// Those of several specs, each kernel once. A spec's main kernels come before its helpers.
std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 const Forced& forced);

}  // namespace attnjit
