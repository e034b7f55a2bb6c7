#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

/// Throws io_failed, also if the file is longer than `limit`.
std::string read_file(const std::filesystem::path& path, std::size_t limit);

/// Readers see the old file or the whole new one, whenever this process dies. Throws io_failed.
void publish_file(const std::filesystem::path& path, std::string_view contents);

/// A folder's entries in order of name; none if it cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

}  // namespace attnjit
