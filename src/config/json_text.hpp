// From a file as people save it to strict JSON.
#pragma once

#include <string>
#include <string_view>

namespace attnjit {

/// Decodes UTF-16 and UTF-32, and drops a byte-order mark, comments and trailing commas. Mends the
/// case of true, false and null, and quotes Python's NaN and Infinity. Every line keeps its number.
/// `name` is for messages.
std::string to_strict_json(std::string_view bytes, std::string_view name);

}  // namespace attnjit
