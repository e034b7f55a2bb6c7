#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <memory>
#include <thread>

namespace attnjit {

/// Excludes other threads and processes. The kernel frees it when its process dies, and a forked
/// child does not inherit it. Its file is there only while it is held, or after a crash.
class FileLock {
 public:
  /// An empty lock if someone else has it. Throws io_failed if it cannot be had at all.
  static FileLock try_take(const std::filesystem::path& path);

  /// Calls attempt() until it gives a lock, or `patience` has passed. A blocking lock could not be
  /// given up without a signal.
  template <class Attempt>
  static FileLock await(std::chrono::milliseconds patience, Attempt attempt) {
    using namespace std::chrono_literals;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    for (auto pause = 1ms;; pause = std::min(2 * pause, 20ms)) {
      FileLock lock = attempt();
      if (lock || std::chrono::steady_clock::now() >= deadline) return lock;
      std::this_thread::sleep_for(pause);
    }
  }

  /// For the writers of a file. Empty on a file system without locks, or if the holder is stuck.
  /// One writer needs none.
  static FileLock beside(const std::filesystem::path& file);

  explicit operator bool() const { return held_ != nullptr; }

 private:
  struct Held;
  std::shared_ptr<Held> held_;
};

}  // namespace attnjit
