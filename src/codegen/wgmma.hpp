#pragma once

#include <string>

#include "resolve/traits.hpp"

namespace attnjit {

/// The structs ScoreInstruction and OutputInstruction of a Hopper kernel. A wgmma names each of
/// its registers, so it cannot be a template.
std::string wgmma_wrappers(const Traits& traits);

}  // namespace attnjit
