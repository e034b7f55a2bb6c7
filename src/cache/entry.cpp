#include "cache/entry.hpp"

#include <nlohmann/json.hpp>

#include "support/hash.hpp"

namespace attnjit {
namespace {

constexpr std::string_view first_line = "attnjit kernel 1\n";

/// Removes a line from the front of `text`.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string checksum(std::string_view bytes) { return Hasher().bytes(bytes).digest().hex(); }

}  // namespace

std::string encode(const CacheEntry& entry) {
  const nlohmann::json header{
      {"key", entry.key},   {"variant", entry.variant}, {"least_driver", entry.least_driver},
      {"name", entry.name}, {"target", entry.target},   {"compiler", entry.compiler}};
  const std::string body = header.dump() + '\n' + entry.binary;
  return std::string(first_line) + checksum(body) + '\n' + body;
}

std::optional<CacheEntry> decode(std::string_view bytes) {
  if (!bytes.starts_with(first_line)) return std::nullopt;
  bytes.remove_prefix(first_line.size());
  const std::string_view expected = take_line(bytes);
  if (checksum(bytes) != expected) return std::nullopt;
  try {
    const auto header = nlohmann::json::parse(take_line(bytes));
    CacheEntry entry;
    header.at("key").get_to(entry.key);
    header.at("variant").get_to(entry.variant);
    header.at("least_driver").get_to(entry.least_driver);
    header.at("name").get_to(entry.name);
    header.at("target").get_to(entry.target);
    header.at("compiler").get_to(entry.compiler);
    entry.binary = bytes;
    return entry;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace attnjit
