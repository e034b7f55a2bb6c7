#pragma once

#include <string>

#include "families/traits.hpp"

namespace attnjit {

/// Adds the structs UserScoreMod and UserMaskMod, around the user's own lines, which keep their
/// numbers in files named "score_mod" and "mask_mod". They must follow the templates, because NVRTC
/// can crash on those if a brace of the user's is still open.
void add_mod_source(std::string& source, const Traits& traits);

}  // namespace attnjit
