// Each family's rule for its backward kernel, which follows from the spec alone.
#pragma once

#include "resolve/warp/hardware.hpp"

namespace attnjit::hopper {
Traits backward_traits(const Spec& spec, Target target);
}

namespace attnjit::warp {
Traits backward_traits(const Spec& spec, Target target, const Hardware& hardware);
}

namespace attnjit::simt {
Traits backward_traits(const Spec& spec, Target target);
}
