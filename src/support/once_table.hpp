#pragma once

#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "support/fork.hpp"

namespace attnjit {

/// Makes the value of each key once, however many threads ask. No lock is held while a value is
/// made, so other keys never wait. A failure is not remembered: the next caller tries again.
template <class Key, class Value>
class OnceTable {
 public:
  /// The reference lives as long as the table.
  template <class Make>
  const Value& get(const Key& key, Make make) {
    std::unique_lock lock(mutex_);
    while (true) {
      Slot& slot = slots_[key];
      if (slot.value) return *slot.value;
      // The maker of an inherited attempt does not exist in this process.
      if (!slot.attempt.valid() || slot.generation != fork_generation()) {
        return fill(slot, lock, make);
      }
      const std::shared_future<void> attempt = slot.attempt;
      lock.unlock();
      attempt.wait();
      lock.lock();
    }
  }

 private:
  struct Slot {
    std::unique_ptr<const Value> value;
    std::shared_future<void> attempt;
    int generation = 0;
  };

  template <class Make>
  static const Value& fill(Slot& slot, std::unique_lock<ForkSafeMutex>& lock, Make& make) {
    std::promise<void> ended;
    slot.attempt = ended.get_future();
    slot.generation = fork_generation();
    const auto end_attempt = [&](std::unique_ptr<const Value> value) {
      lock.lock();
      slot.value = std::move(value);
      slot.attempt = {};
      ended.set_value();
    };
    lock.unlock();
    try {
      end_attempt(std::make_unique<const Value>(make()));
    } catch (...) {
      end_attempt(nullptr);
      throw;
    }
    return *slot.value;
  }

  ForkSafeMutex mutex_;
  std::map<Key, Slot> slots_;
};

/// A table for the whole process. Make it at namespace scope, where no fork can interrupt that.
/// It is never destroyed, because threads may outlive main().
template <class Key, class Value>
OnceTable<Key, Value>& immortal_table() noexcept {
  return *new OnceTable<Key, Value>;  // NOLINT(bugprone-unhandled-exception-at-new)
}

}  // namespace attnjit
