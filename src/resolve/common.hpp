// The kernels that belong to no family. Dtypes and head dims are not compiled into them.
#pragma once

#include "resolve/traits.hpp"

namespace attnjit::common {

inline constexpr int threads = 256;

Traits survey_traits(const Spec& spec, Target target);

Traits reset_traits(Target target);

/// Slots count as pages.
Traits append_traits(Layout layout, Target target);

Traits merge_states_traits(Target target);

Traits convert_traits(Target target);

}  // namespace attnjit::common
