// Reads the keys of a config.json, where null and a missing key both mean "not set".
#pragma once

#include "config/json_node.hpp"

namespace attnjit {

/// Models have several names for most things.
using Synonyms = std::initializer_list<std::string_view>;

/// The first of the keys that is there, and not null.
inline std::optional<JsonNode> value_of(const JsonNode& object, Synonyms keys) {
  for (const std::string_view key : keys) {
    if (auto node = object.find(key); node && !node->is_null()) return node;
  }
  return std::nullopt;
}

inline int count_or(const JsonNode& object, Synonyms keys, int fallback) {
  const auto node = value_of(object, keys);
  return node ? node->count() : fallback;
}

inline bool flag_or(const JsonNode& object, std::string_view key, bool fallback) {
  const auto node = value_of(object, {key});
  return node ? node->boolean() : fallback;
}

inline bool word_is(const JsonNode& object, std::string_view key, std::string_view word) {
  const auto node = value_of(object, {key});
  return node && normalised(node->text()).starts_with(word);
}

/// MPT and DBRX keep the keys of attention in an object of their own.
inline JsonNode attention_config_of(const JsonNode& config) {
  return value_of(config, {"attn_config"}).value_or(config);
}

/// For a size, a cap or a rate, which null turns off, whereas leaving it out takes the default.
inline bool is_on(const JsonNode& object, Synonyms keys, bool fallback) {
  for (const std::string_view key : keys) {
    const auto node = object.find(key);
    if (node && !node->is_null() && node->number() > 0) return true;
    if (node) fallback = false;
  }
  return fallback;
}

}  // namespace attnjit
