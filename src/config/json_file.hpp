// Reads JSON as people save it, and points at what is wrong in it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace attnjit {

/// Allows a byte-order mark and comments. Keys are made lower case; a repeated one is an error.
nlohmann::json read_json_file(const std::filesystem::path& path);

/// A value, and its place in the file for messages. Every mismatch throws.
class JsonNode {
 public:
  JsonNode(const nlohmann::json& value, std::string pointer)
      : value_(&value), pointer_(std::move(pointer)) {}

  /// The JSON pointer.
  std::string field() const { return pointer_.empty() ? "the top level" : pointer_; }

  /// Requires an object with no other keys than these.
  void expect_keys(std::initializer_list<std::string_view> known) const;

  std::optional<JsonNode> find(const std::string& key) const;
  JsonNode require(const std::string& key, std::string_view example) const;

  /// The items of a list; any other value is a list of one.
  std::vector<JsonNode> items() const;

  std::string text() const;
  bool boolean() const;

  /// Takes 128, 128.0 and "128".
  std::int64_t integer() const;

  [[noreturn]] void reject(std::string_view remedy) const;

 private:
  const nlohmann::json* value_;
  std::string pointer_;
};

}  // namespace attnjit
