// The one runtime that the Python package and XLA's calls share.
#pragma once

#include <attnjit/attnjit.h>

extern "C" {

/// The first call makes it, and so reads the environment.
ATTNJIT_API attnjit_status attnjit_python_runtime(attnjit_runtime** runtime);

/// Other threads may be inside the old one, so it is kept.
ATTNJIT_API void attnjit_python_replace_runtime(attnjit_runtime* runtime);

}  // extern "C"
