// Blocks run one after another. Each warp runs until it waits for the block, and each lane until it
// waits for its warp, so a missing barrier reads stale memory. The order turns over now and then,
// which lets that show whichever side is early.
#include "emulated/grid.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "emulated/fiber.hpp"
#include "emulated/machine.hpp"

namespace emulated {
namespace {

enum class Stop : std::uint8_t { for_warp, for_block, ended };

struct Block {
  const Kernel* kernel;
  const void* params;
  Grid grid;
  void* shared;
  int index;
  int thread;  ///< That runs now.
  std::vector<Stop> stops;
  std::vector<Word> given;
  std::array<Word, 64> gathered;  ///< For the warp that runs now.
};

Block block;
std::deque<Fiber> fibers;
Word nanoseconds = 0;

void stop(Stop why) {
  nanoseconds += 100;
  block.stops[block.thread] = why;
  fibers[block.thread].pause();
}

[[noreturn]] void thread_body() {
  for (;;) {
    block.kernel->run(block.params);
    stop(Stop::ended);
  }
}

bool agree(std::span<const Stop> stops) {
  return std::ranges::count(stops, stops[0]) == std::ssize(stops);
}

int in_order(int step, int count, bool backwards) { return backwards ? count - 1 - step : step; }

bool run_warp(int first, int lanes, bool backwards) {
  do {
    for (int step = 0; step < lanes; ++step) {
      block.thread = first + in_order(step, lanes, backwards);
      fibers[block.thread].resume();
    }
    if (!agree(std::span(block.stops).subspan(first, lanes))) return false;
    std::copy_n(&block.given[first], lanes, block.gathered.begin());
  } while (block.stops[first] == Stop::for_warp);
  return true;
}

bool run_block() {
  const int width = block.kernel->warp_lanes;
  const int warps = (block.grid.threads + width - 1) / width;
  std::memset(block.shared, 0xff, block.grid.shared_bytes);
  unsigned phase = block.index;
  do {
    const bool backwards = std::popcount(phase++) % 2 == 1;  // It has no period to fall in with.
    for (int step = 0; step < warps; ++step) {
      const int first = in_order(step, warps, backwards) * width;
      if (!run_warp(first, std::min(width, block.grid.threads - first), backwards)) return false;
    }
    if (!agree(block.stops)) return false;
  } while (block.stops[0] == Stop::for_block);
  return true;
}

}  // namespace

int thread_index() { return block.thread; }
int block_index() { return block.index; }
int block_count() { return block.grid.blocks; }
int thread_count() { return block.grid.threads; }
void* shared_memory() { return block.shared; }
void sync_block() { stop(Stop::for_block); }
int multiprocessor() { return block.index % multiprocessors; }
Word ticks() { return nanoseconds; }

const Word* gather(Word value) {
  block.given[block.thread] = value;
  stop(Stop::for_warp);
  return block.gathered.data();
}

// NOLINTNEXTLINE(misc-use-internal-linkage): amd_builtins.hpp has kernels declare it
extern "C" [[gnu::visibility("default")]] void* emulated_shared_memory() { return block.shared; }

bool run(const Kernel& kernel, const Grid& grid, const void* params) {
  const GuardedMemory shared(grid.shared_bytes, 16);
  block = {&kernel,
           params,
           grid,
           shared.data(),
           0,
           0,
           std::vector<Stop>(grid.threads),
           std::vector<Word>(grid.threads),
           {}};
  while (std::ssize(fibers) < grid.threads) fibers.emplace_back(thread_body);
  for (block.index = grid.blocks - 1; block.index >= 0; --block.index) {
    if (run_block()) continue;
    fibers.clear();  // They are in the middle of this kernel.
    return false;
  }
  return true;
}

}  // namespace emulated
