// What a kernel that was compiled for the host has of the emulator.
#pragma once

#pragma GCC visibility push(default)
namespace emulated {

using Word = unsigned long long;

inline constexpr int multiprocessors = 8;

/// A compiled kernel exports one, as `emulated_kernel`.
struct Kernel {
  void (*run)(const void* params);
  unsigned long params_bytes;
  int most_threads;
  int warp_lanes;
  int least_blocks = 1;  ///< That a multiprocessor must have the registers for.
};

// Each thread of a block is a fiber with a stack of its own, so to it these never change.
[[gnu::const]] int thread_index();
[[gnu::const]] int block_index();
[[gnu::const]] int block_count();
[[gnu::const]] int thread_count();
[[gnu::const]] int least_blocks();
[[gnu::const]] void* shared_memory();

void sync_block();

/// Blocks take them in turn.
int multiprocessor();

/// The clock moves on whenever a thread waits. So it is the same in every run, and says nothing of
/// a GPU's speed.
Word ticks();

/// Waits for the whole warp, and returns what each lane gave. That lasts until the next call.
const Word* gather(Word value);

}  // namespace emulated
#pragma GCC visibility pop
