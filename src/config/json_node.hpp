// Reads values as people write them, and points at what is wrong.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/json_tree.hpp"
#include "support/names.hpp"

namespace attnjit {

/// A value and its place, both borrowed. Keys match in any letter case. Every mismatch throws.
class JsonNode {
 public:
  /// The top of a file.
  JsonNode(const JsonValue& value, std::string_view file) : value_(&value), file_(file) {}

  /// An object that stands for command-line flags: its key page_size is reported as --page-size.
  static JsonNode of_flags(const JsonValue& value) { return {value, {}}; }

  /// The file, the line and the JSON pointer.
  std::string field() const;

  /// Requires an object with no other keys than these.
  void expect_keys(const std::vector<std::string_view>& known) const;

  /// Requires an object that has the key at most once.
  std::optional<JsonNode> find(std::string_view key) const;
  JsonNode require(std::string_view key, std::string_view example) const;

  /// The items of a list; any other value is a list of one.
  std::vector<JsonNode> items() const;

  /// The values of an object.
  std::vector<JsonNode> values() const;

  /// As items(), but an empty list is an error.
  std::vector<JsonNode> choices() const;

  bool is_null() const { return value_->kind == JsonValue::Kind::null; }
  bool is_text() const { return value_->kind == JsonValue::Kind::string; }
  bool is_object() const { return value_->kind == JsonValue::Kind::object; }
  const std::string& text() const;

  /// Takes true and "true".
  bool boolean() const;

  /// Takes 128, 128.0 and "128".
  double number() const;
  std::int64_t integer() const;
  int count() const;  ///< Requires a number above 0.

  /// Takes a number of bytes, or such as "2GiB".
  std::uint64_t byte_size() const;

  template <class Value, std::size_t N>
  Value one_of(const Names<Value, N>& names) const {
    const auto found = names.find(text());
    return found ? *found : names.parse(field(), text());
  }

  [[noreturn]] void reject(std::string_view remedy) const;

 private:
  JsonNode child(const JsonValue& value, std::string_view step) const;
  void require_object() const;
  std::optional<double> as_number() const;

  const JsonValue* value_;
  std::string_view file_;
  std::string pointer_;
};

}  // namespace attnjit
