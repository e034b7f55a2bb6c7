// What keeps a forked child from hanging on state that another thread of its parent held.
#pragma once

#include <atomic>
#include <mutex>

namespace attnjit {

/// 0 in the process that loaded the library, and one more in each child.
int fork_generation();

/// fork() waits until none of these is held, so a child finds them unlocked and their data whole.
/// Hold one briefly, and never two at once.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
};

/// Counts the threads inside a library whose own locks do not survive a fork.
class ForkHazard {
 public:
  /// Marks this thread as inside while it lives.
  class Visit {
   public:
    explicit Visit(ForkHazard& hazard);
    ~Visit();
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;

   private:
    ForkHazard& hazard_;
  };

  /// Whether this process was forked while a thread was inside. Then it must not visit.
  bool inherited() const { return visitors_ > 0 && generation_ != fork_generation(); }

 private:
  std::atomic<int> visitors_ = 0;
  std::atomic<int> generation_ = 0;
};

}  // namespace attnjit
