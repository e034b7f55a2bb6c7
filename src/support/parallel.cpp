#include "support/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <system_error>
#include <thread>
#include <vector>

namespace attnjit {
namespace {

/// Those that this process may use, which in a container are fewer than the machine has.
std::size_t usable_cores() {
  cpu_set_t allowed;
  const std::size_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::size_t quota = 0;
  std::size_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? std::min(cores, (quota + period - 1) / period) : cores;
}

}  // namespace

void in_parallel(std::size_t count, int jobs, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto take_work = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        failures[index] = std::current_exception();
      }
    }
  };

  const std::size_t threads = std::min(count, jobs > 0 ? jobs : usable_cores());
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() < threads) helpers.emplace_back(take_work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do
  }
  if (helpers.empty()) take_work();
  helpers.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace attnjit
