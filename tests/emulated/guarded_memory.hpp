#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <new>

namespace emulated {

/// Ends as near as its alignment allows to a stretch that faults. Another lies before its pages.
class GuardedMemory {
 public:
  GuardedMemory(std::size_t bytes, std::size_t alignment)
      : pages_(round_up(bytes, getpagesize())),
        mapping_(static_cast<char*>(
            mmap(nullptr, pages_ + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    if (mapping_ == MAP_FAILED || mprotect(mapping_ + guard, pages_, PROT_READ | PROT_WRITE) != 0)
      throw std::bad_alloc();
    data_ = mapping_ + guard + pages_ - round_up(bytes, alignment);
  }

  ~GuardedMemory() { munmap(mapping_, pages_ + 2 * guard); }
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;

  char* data() const { return data_; }

 private:
  static constexpr std::size_t guard = 16 << 20;

  static std::size_t round_up(std::size_t x, std::size_t step) {
    return (x + step - 1) / step * step;
  }

  std::size_t pages_;  ///< In bytes.
  char* mapping_;
  char* data_;
};

}  // namespace emulated
