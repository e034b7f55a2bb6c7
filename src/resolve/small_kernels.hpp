// The kernels that belong to no family. Only the merge has a dtype and a head dim compiled in.
#pragma once

#include "resolve/traits.hpp"

namespace attnjit::common {

inline constexpr int threads = 256;

/// Of the kernel that follows a split one. Specs that differ only in features share it.
Traits merge_traits(const Spec& spec, Target target);
inline int merge_threads(Target target) { return 6 * target.warp_lanes(); }

Traits survey_traits(const Spec& spec, Target target);

Traits reset_traits(Target target);

/// Slots count as pages.
Traits append_traits(Layout layout, Target target);

Traits merge_states_traits(Target target);

Traits convert_traits(Target target);

}  // namespace attnjit::common
