// Finds NVRTC on disk without loading it.
#pragma once

#include <filesystem>
#include <vector>

#include "backend/compiler.hpp"

namespace attnjit::cuda {

/// The first that compiles the templates. Ada's FP8 products came with 12.4.
inline int least_nvrtc(Target target) { return target.sm == 89 ? 12040 : 12030; }

struct NvrtcInstall {
  std::filesystem::path library;
  std::vector<std::filesystem::path> builtins;  ///< Beside the library, or beside the link to it.
  int version = 0;  ///< As far as the file names tell: 13000 for 13.0, or 0.
};

/// The first install that suits the target and the driver; else the first at all, whose failure
/// will say what is wrong with it. Throws compiler_unavailable if there is none.
NvrtcInstall find_nvrtc(const CompilerWanted& wanted);

}  // namespace attnjit::cuda
