// Finds ROCm's libraries on disk without loading them.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace attnjit::hip {

/// Those of a ROCm that is loaded already, such as PyTorch's, come first.
std::vector<std::filesystem::path> rocm_folders(std::string_view library);

/// Such as "libhiprtc", under the name with the highest version in the first folder that has any.
std::optional<std::filesystem::path> find_rocm_library(
    std::string_view library, const std::vector<std::filesystem::path>& folders);

}  // namespace attnjit::hip
