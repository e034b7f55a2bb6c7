#pragma once

#include <string>

#include "resolve/traits.hpp"

namespace attnjit {

/// The structs that wrap a Hopper kernel's products. A wgmma names each of
/// its registers, so it cannot be a template.
std::string wgmma_wrappers(const Traits& traits);

}  // namespace attnjit
