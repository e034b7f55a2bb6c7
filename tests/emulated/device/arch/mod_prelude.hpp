// Adds the maths that NVRTC gives a mod without any header.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): for its global overloads
#undef INFINITY

#include_next "arch/mod_prelude.hpp"
