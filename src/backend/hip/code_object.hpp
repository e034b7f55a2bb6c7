#pragma once

#include <string_view>

namespace attnjit::hip {

/// What each lane of a code object's kernel keeps in memory for want of registers.
int scratch_bytes(std::string_view code_object);

}  // namespace attnjit::hip
