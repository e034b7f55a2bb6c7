// The rule of the simt family, which takes everything.
#pragma once

#include "resolve/traits.hpp"

namespace attnjit::simt {

Traits traits(const Spec& spec, Target target);

/// With blocks of these keys, and slices of at least these columns.
Traits traits(const Spec& spec, Target target, int keys, int least_columns);

}  // namespace attnjit::simt
