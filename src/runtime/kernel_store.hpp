// From traits to a binary: out of memory, else the cache, else the compiler.
#pragma once

#include <atomic>
#include <optional>

#include "backend/compiler.hpp"
#include "resolve/traits.hpp"
#include "runtime/settings.hpp"
#include "support/once_table.hpp"

namespace attnjit {

struct Kernel {
  std::string binary;
  bool compiled = false;         ///< Rather than read from the cache.
  std::optional<Error> unsaved;  ///< Why the cache did not take it.
};

/// A digest of all that shapes the binary, but for the compiler.
std::string cache_key(const Program& program);

class KernelStore {
 public:
  explicit KernelStore(const Settings& settings) : settings_(settings), cache_(settings.cache) {}

  /// Compiles a kernel at most once, however many threads ask. `driver` is the version that will
  /// load it, if one is known.
  const Kernel& get(const Traits& traits, std::optional<int> driver);

  /// Whether get() would find the kernel in the cache.
  bool is_cached(const Traits& traits) const;

  Stats stats() const { return {compiles_, disk_hits_, compile_seconds_}; }

 private:
  /// The compiler to use on a miss, or why there is none.
  struct Lookup {
    CacheQuery query;
    std::unique_ptr<Compiler> compiler;
    std::optional<Error> no_compiler;
  };

  Lookup prepare(const Traits& traits, const Program& program, std::optional<int> driver) const;
  void check_driver_is_not_the_cause(const CacheQuery& query) const;
  Kernel compile(const Program& program, const Lookup& lookup);

  const Settings& settings_;
  DiskCache cache_;
  OnceTable<Traits, Kernel> kernels_;
  std::atomic<std::uint64_t> compiles_ = 0;
  std::atomic<std::uint64_t> disk_hits_ = 0;
  std::atomic<double> compile_seconds_ = 0;
  std::atomic<bool> warned_unsaved_ = false;
};

}  // namespace attnjit
