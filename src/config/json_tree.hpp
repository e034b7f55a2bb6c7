// Parsed JSON that remembers its lines, and keeps repeated keys.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

struct JsonValue {  // NOLINT(misc-no-recursion): the parser bounds the depth
  enum class Kind : std::uint8_t { null, boolean, number, string, list, object };

  Kind kind = Kind::null;
  int line = 0;      ///< Of its key, if it has one.
  std::string key;   ///< In the object that holds it.
  std::string text;  ///< Of a string; else the JSON of a value that holds no others.
  std::vector<JsonValue> items;
};

/// Takes all that to_strict_json takes. `name` is for messages.
JsonValue parse_json(std::string_view bytes, std::string_view name);

}  // namespace attnjit
