// The rule of the simt family, which takes everything.
#pragma once

#include "resolve/traits.hpp"

namespace attnjit::simt {

Traits traits(const Spec& spec, Target target);

}  // namespace attnjit::simt
