#include "backend/hip/rocm_search.hpp"

#include <fmt/format.h>

#include "backend/library_search.hpp"

namespace attnjit::hip {

std::vector<std::filesystem::path> rocm_folders(std::string_view library) {
  return library_folders({.prefixes = {library, "libamdhip64.so"},
                          .beside_own = {"torch/lib"},
                          .variables = {"ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"},
                          .last = "/opt/rocm/lib"});
}

std::optional<std::filesystem::path> find_rocm_library(
    std::string_view library, const std::vector<std::filesystem::path>& folders) {
  std::error_code ignored;
  for (const std::filesystem::path& folder : folders) {
    // ROCm 7 and 6, and their comgr. PyTorch's copies have no version.
    for (const char* version : {".7", ".6", ".3", ".2", ""}) {
      const std::filesystem::path path = folder / fmt::format("{}.so{}", library, version);
      if (is_regular_file(path, ignored)) return weakly_canonical(path, ignored);
    }
  }
  return std::nullopt;
}

}  // namespace attnjit::hip
