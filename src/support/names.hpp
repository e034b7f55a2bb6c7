// Names of enumerators, as people type them.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.hpp"

namespace attnjit {

/// Lower case, without the spaces around it.
std::string normalised(std::string_view text);

/// Fit for a message: cut short if it is long, and with control characters spelt out.
std::string abridged(std::string_view text);
inline std::string in_quotes(std::string_view text) { return '"' + abridged(text) + '"'; }

/// A remedy that lists the choices, and names the nearest if `given` looks like a slip for it.
std::string suggest(std::string_view given, std::span<const std::string_view> choices);

template <class Value>
struct Name {
  std::string_view text;
  Value value;
};

/// A value's first name is its proper one; later ones are aliases.
template <class Value, std::size_t N>
struct Names {
  std::array<Name<Value>, N> entries;

  std::string_view of(Value value) const {
    return std::ranges::find(entries, value, &Name<Value>::value)->text;
  }

  /// Whether a number from the C ABI stands for a value.
  bool has_code(int code) const {
    return std::ranges::any_of(
        entries, [&](const auto& entry) { return static_cast<int>(entry.value) == code; });
  }

  std::optional<Value> find(std::string_view text) const {
    for (const auto& entry : entries) {
      if (entry.text == text) return entry.value;
    }
    return std::nullopt;
  }

  Value parse(std::string_view field, std::string_view text) const {
    const std::string wanted = normalised(text);
    if (const auto found = find(wanted)) return *found;
    std::vector<std::string_view> choices;
    for (const auto& entry : entries) {
      if (of(entry.value) == entry.text) choices.push_back(entry.text);
    }
    refuse(field, in_quotes(text), suggest(wanted, choices));
  }
};

template <class Value, std::size_t N>
constexpr Names<Value, N> make_names(const Name<Value> (&entries)[N]) {
  return {std::to_array(entries)};
}

}  // namespace attnjit
