#include "config/json_file.hpp"

#include <cmath>
#include <set>

#include "support/file.hpp"
#include "support/names.hpp"

namespace attnjit {
namespace {

using nlohmann::json;

constexpr std::size_t max_file_bytes = 1 << 20;
constexpr int max_depth = 16;

/// Rebuilds the objects with lower-case keys.
json with_normalised_keys(const json& value) {  // NOLINT(misc-no-recursion): max_depth bounds it
  if (!value.is_structured()) return value;
  json result(value.type());
  for (const auto& [key, item] : value.items()) {
    (value.is_array() ? result.emplace_back() : result[normalised(key)]) =
        with_normalised_keys(item);
  }
  return result;
}

}  // namespace

json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_file(path, max_file_bytes);
  // The parser would take a zero byte for the end of the file.
  if (text.find('\0') != std::string::npos)
    refuse("the text", "not UTF-8", "save the file as UTF-8");

  std::vector<std::set<std::string>> open_objects;
  const auto watch = [&](int depth, json::parse_event_t event, const json& parsed) {
    if (depth > max_depth)
      refuse("the nesting", fmt::format("deeper than {}", max_depth), "flatten it");
    if (event == json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == json::parse_event_t::object_end) open_objects.pop_back();
    if (event == json::parse_event_t::key &&
        !open_objects.back().insert(normalised(parsed.get<std::string>())).second) {
      refuse(fmt::format("the key {}", parsed.dump()), "repeated",
             "give it once, with a list for several values");
    }
    return true;
  };
  try {
    return with_normalised_keys(json::parse(text, watch, true, true));
  } catch (const json::exception& error) {
    const std::string_view message = error.what();
    refuse("the text", "not valid JSON",
           fmt::format("mend the {}", message.substr(message.find("] ") + 2)));
  }
}

void JsonNode::expect_keys(std::initializer_list<std::string_view> known) const {
  if (!value_->is_object()) reject("write an object, in braces");
  for (const auto& [key, item] : value_->items()) {
    if (std::ranges::find(known, key) == known.end()) {
      refuse(fmt::format("{}/{}", pointer_, key), "an unknown key", suggest(key, known));
    }
  }
}

std::optional<JsonNode> JsonNode::find(const std::string& key) const {
  const auto found = value_->find(key);
  if (found == value_->end()) return std::nullopt;
  return JsonNode(*found, fmt::format("{}/{}", pointer_, key));
}

JsonNode JsonNode::require(const std::string& key, std::string_view example) const {
  if (auto found = find(key)) return *found;
  refuse(fmt::format("{}/{}", pointer_, key), "missing",
         fmt::format(R"(add it, as in "{}": {})", key, example));
}

std::vector<JsonNode> JsonNode::items() const {
  if (!value_->is_array()) return {*this};
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->size());
  for (const json& item : *value_)
    nodes.emplace_back(item, fmt::format("{}/{}", pointer_, nodes.size()));
  return nodes;
}

std::string JsonNode::text() const {
  if (!value_->is_string()) reject("write a string, in quotes");
  return value_->get<std::string>();
}

bool JsonNode::boolean() const {
  if (!value_->is_boolean()) reject("write true or false");
  return value_->get<bool>();
}

std::int64_t JsonNode::integer() const {
  const std::string quoted = value_->is_string() ? normalised(text()) : "";
  const json number =
      quoted.empty() || quoted.size() > 32 ? *value_ : json::parse(quoted, nullptr, false);
  const double value = number.is_number() ? number.get<double>() : 0.5;
  if (value != std::trunc(value) || std::abs(value) > 1e15) reject("write a whole number");
  return static_cast<std::int64_t>(value);
}

void JsonNode::reject(std::string_view remedy) const {
  constexpr std::size_t shown = 60;
  const std::string value = value_->dump(-1, ' ', true);
  refuse(field(), value.size() > shown ? value.substr(0, shown) + "..." : value, remedy);
}

}  // namespace attnjit
