// Sizes in bytes, as people write and read them.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace attnjit {

inline constexpr std::uint64_t unlimited_bytes = std::numeric_limits<std::uint64_t>::max();

/// Takes such as "2GiB", "1.5 GB", "500M", "4096" and "unlimited".
std::uint64_t parse_byte_size(std::string_view field, std::string_view text);

/// Such as "1.5 MiB".
std::string byte_size_text(std::uint64_t bytes);

}  // namespace attnjit
