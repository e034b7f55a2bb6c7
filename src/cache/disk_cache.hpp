// Binaries by key, on disk: read-only layers and one writable layer.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "cache/entry.hpp"

namespace attnjit {

struct CacheLayers {
  std::filesystem::path writable;  ///< Empty where there is no place for one.
  bool is_private = false;         ///< Made for its owner alone, whatever the umask.
  std::vector<std::filesystem::path> read_only;
};

struct CacheQuery {
  std::string key;
  std::optional<std::string> variant;  ///< What the writable layer must have; else any will do.
  std::optional<int> driver;           ///< The version that must load it, if known.
};

/// Safe to share between threads and processes.
class DiskCache {
 public:
  explicit DiskCache(CacheLayers layers) : layers_(std::move(layers)) {}

  /// Writes nothing. An entry that is damaged or unreadable is a miss.
  std::optional<CacheEntry> find(const CacheQuery& query) const;

  /// Throws io_failed.
  void store(const CacheEntry& entry) const;

 private:
  CacheLayers layers_;
};

}  // namespace attnjit
