#include "cache/disk_cache.hpp"

#include <sys/stat.h>

#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view extension = ".kernel";
constexpr std::size_t max_entry_bytes = 64 << 20;

fs::path entry_path(const fs::path& layer, const std::string& key, const std::string& variant) {
  return layer / key / (variant + std::string(extension));
}

std::optional<CacheEntry> read_entry(const fs::path& path, const CacheQuery& query) {
  try {
    auto entry = decode(read_file(path, max_entry_bytes));
    // A file that was copied to another name is whole, but not the one asked for.
    if (!entry || entry->key != query.key || entry->variant != path.stem()) return std::nullopt;
    if (query.driver && entry->least_driver > *query.driver) return std::nullopt;
    return entry;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<CacheEntry> find_any_variant(const fs::path& layer, const CacheQuery& query) {
  for (const fs::path& path : list_folder(layer / query.key)) {
    if (path.extension() != extension) continue;
    if (auto entry = read_entry(path, query)) return entry;
  }
  return std::nullopt;
}

}  // namespace

std::optional<CacheEntry> DiskCache::find(const CacheQuery& query) const {
  for (const fs::path& layer : layers_.read_only) {
    if (auto entry = find_any_variant(layer, query)) return entry;
  }
  if (layers_.writable.empty()) return std::nullopt;
  if (!query.variant) return find_any_variant(layers_.writable, query);
  return read_entry(entry_path(layers_.writable, query.key, *query.variant), query);
}

void DiskCache::store(const CacheEntry& entry) const {
  const fs::path& layer = layers_.writable;
  if (layer.empty()) {
    fail(ErrorCode::io_failed, "the cache folder", "unknown, since there is no home folder",
         "set ATTNJIT_CACHE_DIR");
  }
  // Whatever goes wrong with the folders shows, with its path, when the file is written.
  std::error_code ignored;
  if (layers_.is_private) {
    fs::create_directories(layer.parent_path(), ignored);
    mkdir(layer.c_str(), S_IRWXU);
  }
  fs::create_directories(layer / entry.key, ignored);
  publish_file(entry_path(layer, entry.key, entry.variant), encode(entry));
}

}  // namespace attnjit
