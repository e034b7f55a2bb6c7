#include "support/byte_size.hpp"

#include <bit>
#include <charconv>
#include <cmath>

#include "support/names.hpp"

namespace attnjit {

std::uint64_t parse_byte_size(std::string_view field, std::string_view text) {
  constexpr auto units = make_names<double>({{"", 1},
                                             {"k", 1e3},
                                             {"m", 1e6},
                                             {"g", 1e9},
                                             {"t", 1e12},
                                             {"ki", 0x1p10},
                                             {"mi", 0x1p20},
                                             {"gi", 0x1p30},
                                             {"ti", 0x1p40}});
  const std::string lower = normalised(text);
  if (lower == "unlimited") return unlimited_bytes;
  double number = 0;
  std::string unit =
      normalised(std::from_chars(lower.data(), lower.data() + lower.size(), number).ptr);
  if (unit.ends_with('b')) unit.pop_back();
  const double bytes = number * units.find(unit).value_or(0);
  if (bytes >= 1 && bytes < 0x1p63) return static_cast<std::uint64_t>(bytes);
  refuse(field, in_quotes(text),
         R"(write a size above 0, such as "2GiB" or "1.5 GB", or "unlimited")");
}

std::string byte_size_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const int power = (63 - std::countl_zero(bytes)) / 10;
  const double size = std::ldexp(static_cast<double>(bytes), -10 * power);
  return fmt::format("{:.1f} {}iB", size, "KMGTPE"[power - 1]);
}

}  // namespace attnjit
