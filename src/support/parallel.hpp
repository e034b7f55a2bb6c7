#pragma once

#include <cstddef>
#include <functional>

namespace attnjit {

inline constexpr int max_jobs = 1024;

/// Calls work(index) for each index below `count`, on up to `jobs` threads; 0 means one for each
/// core. When all have ended, it throws what the lowest failed index threw. The caller only
/// waits, so that no log callback runs on Python's main thread, where it would swallow a Ctrl-C.
void in_parallel(std::size_t count, int jobs, const std::function<void(std::size_t)>& work);

}  // namespace attnjit
