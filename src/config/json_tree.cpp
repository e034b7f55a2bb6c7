#include "config/json_tree.hpp"

#include <algorithm>
#include <sstream>

#include <nlohmann/json.hpp>

#include "config/json_text.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace {

using nlohmann::json;
using Kind = JsonValue::Kind;

constexpr std::size_t max_depth = 16;

class TreeBuilder final : public json::json_sax_t {
 public:
  TreeBuilder(std::string text, std::string_view name)
      : text_(std::move(text)), input_(text_), name_(name) {}

  JsonValue build() {
    if (text_.find_first_not_of(" \t\n") == std::string::npos)
      refuse(name_, "empty", "write a JSON object in it");
    json::sax_parse(input_, this);
    return std::move(top_.items.front());
  }

  bool null() override { return add(Kind::null, "null"); }
  bool boolean(bool value) override { return add(Kind::boolean, fmt::to_string(value)); }
  bool number_integer(number_integer_t value) override {
    return add(Kind::number, fmt::to_string(value));
  }
  bool number_unsigned(number_unsigned_t value) override {
    return add(Kind::number, fmt::to_string(value));
  }
  // The parser's own text would have the locale's decimal mark.
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return add(Kind::number, fmt::to_string(value));
  }
  bool string(string_t& value) override { return add(Kind::string, std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Kind::object); }
  bool start_array(std::size_t /*size*/) override { return open(Kind::list); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& key) override {
    open_.back()->items.push_back({Kind::null, line(), std::move(key), {}, {}});
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const json::exception& error) override {
    // Its text is "[id] parse error at ...: syntax error while parsing ... - <what>; last read:
    // ...".
    std::string_view what = error.what();
    what.remove_prefix(what.find("] ") + 2);
    if (const std::size_t dash = what.find(" - "); dash != std::string_view::npos)
      what.remove_prefix(dash + 3);
    what = what.substr(0, what.find("; last read")).substr(0, 200);
    const bool encoding = what.ends_with("ill-formed UTF-8 byte");
    refuse(place("the text"), fmt::format("not valid JSON ({})", what),
           encoding ? "save the file as UTF-8"
                    : "check the commas, brackets, backslashes and double quotes there");
  }

 private:
  /// Of the last character that the parser took.
  int line() {
    const std::size_t taken = input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < taken; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  std::string place(std::string_view what) {
    return fmt::format("{}, line {}: {}", name_, line(), what);
  }

  bool add(Kind kind, std::string text) {
    JsonValue& parent = *open_.back();
    if (parent.kind == Kind::list) parent.items.emplace_back().line = line();
    parent.items.back().kind = kind;
    parent.items.back().text = std::move(text);
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() > max_depth)
      refuse(place("the nesting"), fmt::format("deeper than {}", max_depth), "flatten it");
    add(kind, {});
    open_.push_back(&open_.back()->items.back());
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string text_;
  std::istringstream input_;
  std::string_view name_;
  std::size_t counted_ = 0;
  int line_ = 1;
  JsonValue top_{Kind::list, 0, {}, {}, {}};
  std::vector<JsonValue*> open_{&top_};
};

}  // namespace

JsonValue parse_json(std::string_view bytes, std::string_view name) {
  return TreeBuilder(to_strict_json(bytes, name), name).build();
}

}  // namespace attnjit
