#include "config/json_text.hpp"

#include <filesystem>

#include "support/names.hpp"

namespace attnjit {
namespace {

using namespace std::string_view_literals;

/// Through a path, which is the standard library's one converter that needs no locale.
template <class Unit>
std::string decode_wide(std::string_view bytes, bool big_endian, std::string_view name) {
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  for (std::size_t at = 0; at < units.size() * sizeof(Unit); ++at) {
    const std::size_t byte = big_endian ? sizeof(Unit) - 1 - at % sizeof(Unit) : at % sizeof(Unit);
    units[at / sizeof(Unit)] |= Unit{static_cast<unsigned char>(bytes[at])} << 8 * byte;
  }
  try {
    if (bytes.size() % sizeof(Unit) == 0) return std::filesystem::path(units).native();
  } catch (const std::filesystem::filesystem_error&) {  // NOLINT(bugprone-empty-catch): see below
  }
  refuse(name, fmt::format("damaged UTF-{}", 8 * sizeof(Unit)), "save it as UTF-8");
}

/// JSON starts with ASCII, so the zero bytes at its start give the encoding away.
std::string to_utf8(std::string_view bytes, std::string_view name) {
  const auto has = [&](std::size_t at, std::string_view part) {
    return bytes.size() > at && bytes.substr(at).starts_with(part);
  };
  if (has(0, "\0\0"sv)) return decode_wide<char32_t>(bytes, true, name);
  if (has(2, "\0\0"sv)) return decode_wide<char32_t>(bytes, false, name);
  if (has(0, "\0"sv) || has(0, "\xFE\xFF")) return decode_wide<char16_t>(bytes, true, name);
  if (has(1, "\0"sv) || has(0, "\xFF\xFE")) return decode_wide<char16_t>(bytes, false, name);
  return std::string(bytes);
}

std::string with_plain_line_ends(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (!text.substr(at).starts_with("\r\n")) result += text[at] == '\r' ? '\n' : text[at];
  }
  return result;
}

bool is_in_words(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// The string, comment or word at the front of `text`; else one character. What is not closed is
/// left for the parser to report.
std::string_view first_token(std::string_view text) {
  std::size_t end = 1;
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
    ++end;
  } else if (text.starts_with("//") || text[0] == '#') {
    end = text.find('\n');
  } else if (text.starts_with("/*")) {
    end = std::min(text.find("*/", 2), text.size()) + 2;
  } else if (text[0] == '-' || is_in_words(text[0])) {
    while (end < text.size() && is_in_words(text[end])) ++end;
  }
  return text.substr(0, end);
}

bool is_comment(std::string_view token) {
  return token.starts_with("//") || token[0] == '#' ||
         (token.starts_with("/*") && token.substr(2).ends_with("*/"));
}

std::string mended_word(std::string_view word) {
  std::string lower = normalised(word);
  if (lower == "true" || lower == "false" || lower == "null") return lower;
  if (word == "NaN" || word == "Infinity" || word == "-Infinity")
    return fmt::format("\"{}\"", word);
  return std::string(word);
}

}  // namespace

std::string to_strict_json(std::string_view bytes, std::string_view name) {
  const std::string text = with_plain_line_ends(to_utf8(bytes, name));
  // The parser would take a zero byte for the end of the file.
  if (text.find('\0') != std::string::npos) refuse(name, "not text", "save it as UTF-8");
  std::string_view rest = text;
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  while (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());

  std::string json;
  char last = '[';  // Of the tokens that are neither space nor comment.
  std::size_t comma_after_value = std::string::npos;
  while (!rest.empty()) {
    const std::string_view token = first_token(rest);
    rest.remove_prefix(token.size());
    if (is_comment(token)) {
      for (const char c : token) json += c == '\n' ? c : ' ';
      continue;
    }
    const char first = token[0];
    if (first != ' ' && first != '\t' && first != '\n') {
      if ((first == ']' || first == '}') && comma_after_value != std::string::npos)
        json[comma_after_value] = ' ';
      const bool follows_value = last != '[' && last != '{' && last != ',' && last != ':';
      comma_after_value = first == ',' && follows_value ? json.size() : std::string::npos;
      last = first;
    }
    json += first == '-' || is_in_words(first) ? mended_word(token) : token;
  }
  return json;
}

}  // namespace attnjit
