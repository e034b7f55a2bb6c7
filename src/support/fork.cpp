#include "support/fork.hpp"

#include <pthread.h>

#include <vector>

namespace attnjit {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::mutex*> members;
  std::atomic<int> generation = 0;
};

Registry& registry();

void lock_all() {
  registry().mutex.lock();
  for (std::mutex* member : registry().members) member->lock();
}

void unlock_all() {
  for (std::mutex* member : registry().members) member->unlock();
  registry().mutex.unlock();
}

/// Never destroyed: threads may outlive main().
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork(lock_all, unlock_all, [] {
      ++registry().generation;
      unlock_all();
    });
    return new Registry;
  }();
  return *instance;
}

/// Made as the library loads, so that no fork can interrupt its making.
[[gnu::constructor]] void make_registry() { registry(); }

}  // namespace

int fork_generation() { return registry().generation; }

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().members.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().members, this);
}

ForkHazard::Visit::Visit(ForkHazard& hazard) : hazard_(hazard) {
  hazard_.generation_ = fork_generation();
  ++hazard_.visitors_;
}

ForkHazard::Visit::~Visit() { --hazard_.visitors_; }

}  // namespace attnjit
