#include "config/json_node.hpp"

#include <charconv>
#include <cmath>

#include "support/byte_size.hpp"

namespace attnjit {
namespace {

using Kind = JsonValue::Kind;

std::string shown(const JsonValue& value) {
  if (value.kind == Kind::list) return value.items.empty() ? "[]" : "a list";
  if (value.kind == Kind::object) return "an object";
  return value.kind == Kind::string ? in_quotes(value.text) : value.text;
}

}  // namespace

std::string JsonNode::field() const {
  if (file_.empty()) {
    std::string flag = "--" + pointer_.substr(1, pointer_.find('/', 1) - 1);
    std::ranges::replace(flag, '_', '-');
    return flag;
  }
  return fmt::format("{}, line {}: {}", file_, value_->line,
                     pointer_.empty() ? "the top level" : pointer_);
}

JsonNode JsonNode::child(const JsonValue& value, std::string_view step) const {
  JsonNode node(value, file_);
  node.pointer_ = pointer_ + '/';
  for (const char c : abridged(step)) {
    const bool special = c == '~' || c == '/';
    node.pointer_ += special ? fmt::format("~{:d}", c == '/') : std::string(1, c);
  }
  return node;
}

void JsonNode::require_object() const {
  if (!is_object()) reject("write an object, in braces");
}

void JsonNode::expect_keys(const std::vector<std::string_view>& known) const {
  require_object();
  for (const JsonValue& item : value_->items) {
    const std::string key = normalised(item.key);
    if (std::ranges::find(known, key) == known.end())
      refuse(child(item, item.key).field(), "an unknown key", suggest(key, known));
  }
}

std::optional<JsonNode> JsonNode::find(std::string_view key) const {
  require_object();
  std::optional<JsonNode> found;
  for (const JsonValue& item : value_->items) {
    if (normalised(item.key) != key) continue;
    if (found) {
      refuse(child(item, item.key).field(), "repeated",
             fmt::format("keep either this {} or the one on line {}; several values go in a list",
                         key, found->value_->line));
    }
    found = child(item, item.key);
  }
  return found;
}

JsonNode JsonNode::require(std::string_view key, std::string_view example) const {
  if (auto found = find(key)) return *found;
  refuse(child(*value_, key).field(), "missing",
         fmt::format(R"(add it, as in "{}": {})", key, example));
}

std::vector<JsonNode> JsonNode::items() const {
  if (value_->kind != Kind::list) return {*this};
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->items.size());
  for (const JsonValue& item : value_->items)
    nodes.push_back(child(item, fmt::to_string(nodes.size())));
  return nodes;
}

std::vector<JsonNode> JsonNode::values() const {
  require_object();
  std::vector<JsonNode> nodes;
  nodes.reserve(value_->items.size());
  for (const JsonValue& item : value_->items) nodes.push_back(child(item, item.key));
  return nodes;
}

std::vector<JsonNode> JsonNode::choices() const {
  std::vector<JsonNode> nodes = items();
  if (nodes.empty()) reject("list at least one value");
  return nodes;
}

const std::string& JsonNode::text() const {
  if (!is_text()) reject("write a string, in quotes");
  return value_->text;
}

bool JsonNode::boolean() const {
  const std::string word = normalised(value_->text);
  if (word != "true" && word != "false") reject("write true or false");
  return word == "true";
}

std::optional<double> JsonNode::as_number() const {
  const std::string digits = normalised(value_->text);
  const char* end = digits.data() + digits.size();
  double value = 0;
  const auto result = std::from_chars(digits.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end || !std::isfinite(value)) return std::nullopt;
  return value;
}

double JsonNode::number() const {
  const auto value = as_number();
  if (!value) reject("write a number");
  return *value;
}

std::int64_t JsonNode::integer() const {
  const auto value = as_number();
  if (!value || *value != std::trunc(*value) || std::abs(*value) > 1e15)
    reject("write a whole number");
  return static_cast<std::int64_t>(*value);
}

int JsonNode::count() const {
  const std::int64_t value = integer();
  if (value < 1 || value > 1 << 30) reject("write a number from 1 to 2^30");
  return static_cast<int>(value);
}

std::uint64_t JsonNode::byte_size() const {
  return parse_byte_size(field(), value_->kind == Kind::number ? value_->text : text());
}

void JsonNode::reject(std::string_view remedy) const { refuse(field(), shown(*value_), remedy); }

}  // namespace attnjit
