// Adds the maths that NVRTC gives a mod without any header.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): for its global overloads
#undef INFINITY

inline auto rsqrt(auto x) { return 1 / sqrt(x); }
// NOLINTBEGIN(*-identifier, *-naming): CUDA's names for its quick forms
#define __expf expf
#define __logf logf
inline float __fdividef(float x, float y) { return x / y; }
// NOLINTEND(*-identifier, *-naming)

#include_next "arch/mod_prelude.hpp"
