#include "support/names.hpp"

#include <numeric>

#include <fmt/ranges.h>

namespace attnjit {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string normalised(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  std::string result(text.substr(0, text.find_last_not_of(spaces) + 1));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string abridged(std::string_view text) {
  constexpr std::size_t longest = 60;
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool continues_character = (byte & 0xc0) == 0x80;
    if (result.size() >= longest + (continues_character ? 3 : 0)) return result + "...";
    result += byte < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, letter);
  }
  return result;
}

std::string suggest(std::string_view given, std::span<const std::string_view> choices) {
  given = given.substr(0, 100);
  const auto distance = [&](std::string_view choice) { return edit_distance(given, choice); };
  const std::string_view nearest = std::ranges::min(choices, {}, distance);
  const bool slip = distance(nearest) <= std::max<std::size_t>(1, nearest.size() / 2);
  return fmt::format("use one of {}{}", fmt::join(choices, ", "),
                     slip ? fmt::format(" (did you mean {}?)", nearest) : "");
}

}  // namespace attnjit
