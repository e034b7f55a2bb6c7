// Adds the maths that NVRTC gives a mod without any header.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): for its global overloads
#undef INFINITY

inline auto rsqrt(auto x) { return 1 / sqrt(x); }

#include_next "arch/mod_prelude.hpp"
