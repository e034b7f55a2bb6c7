#pragma once

#include <ucontext.h>

#include <csetjmp>

#include "emulated/guarded_memory.hpp"

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
namespace emulated {

/// A function that can pause. A context only starts it, since each switch of one is a system call.
class Fiber {
 public:
  /// `body` runs from the first resume(), and must never return.
  explicit Fiber(void (*body)()) {
    getcontext(&start_);
    start_.uc_stack = {.ss_sp = stack_.data(), .ss_flags = 0, .ss_size = stack_bytes};
    makecontext(&start_, body, 0);
  }

  [[gnu::noinline]] void resume() {
    if (_setjmp(outside_) != 0) return;
    if (started_) _longjmp(inside_, 1);
    started_ = true;
    setcontext(&start_);
  }

  /// From within.
  [[gnu::noinline]] void pause() {
    if (_setjmp(inside_) == 0) _longjmp(outside_, 1);
  }

 private:
  static constexpr std::size_t stack_bytes = 256 << 10;

  GuardedMemory stack_{stack_bytes, 64};
  ucontext_t start_{};
  bool started_ = false;
  std::jmp_buf inside_{};
  std::jmp_buf outside_{};
};

}  // namespace emulated
// NOLINTEND(modernize-avoid-setjmp-longjmp)
