#include "emulated/block.hpp"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>

namespace emulated {
namespace {

/// What runs now.
struct {
  Block* block;
  Warp* warp;
  Thread* thread;
} running;

std::array<Word, 64> gathered;
std::exception_ptr thread_fault;
Word nanoseconds = 0;

void stop(Progress progress) {
  nanoseconds += 100;
  running.thread->progress = progress;
  running.thread->fiber->pause();
}

void resume(Thread& thread) {
  running.thread = &thread;
  thread.fiber->resume();
  if (thread_fault) std::rethrow_exception(std::exchange(thread_fault, nullptr));
}

bool all_are(Progress progress, std::span<const Thread> threads) {
  return std::ranges::all_of(threads, [&](const Thread& t) { return t.progress == progress; });
}

}  // namespace

void run_threads() {
  for (;;) {
    try {
      running.block->launch.kernel.run(running.block->launch.params);
    } catch (const Fault& fault) {
      thread_fault = std::make_exception_ptr(Fault(
          fmt::format("block {}, thread {}: {}", block_index(), thread_index(), fault.what())));
    }
    stop(Progress::ended);
  }
}

void Warp::take_turn(bool backwards) {
  running.block = block;
  running.warp = this;
  ready = false;
  for (;;) {
    for (std::size_t step = 0; step < lanes.size(); ++step) {
      Thread& lane = lanes[backwards ? lanes.size() - 1 - step : step];
      if (lane.progress == Progress::ready) resume(lane);
    }
    if (!all_are(Progress::gathering, lanes)) return;
    std::ranges::transform(lanes, gathered.begin(), &Thread::given);
    for (Thread& lane : lanes) lane.progress = Progress::ready;
  }
}

Block::Block(Launch& launch, int index, std::span<char> shared, std::span<Fiber*> fibers)
    : launch(launch), index(index), shared(shared) {
  std::ranges::fill(shared, '\xff');
  for (Fiber* fiber : fibers) threads.push_back({fiber, static_cast<int>(threads.size())});
  const std::size_t width = launch.kernel.warp_lanes;
  for (std::size_t first = 0; first < threads.size(); first += width)
    warps.push_back({this, {&threads[first], std::min(width, threads.size() - first)}});
}

int thread_index() { return running.thread->index; }
int block_index() { return running.block->index; }
int block_count() { return running.block->launch.grid.blocks; }
int thread_count() { return running.block->launch.grid.threads; }
int least_blocks() { return running.block->launch.kernel.least_blocks; }
void* shared_memory() { return shared_bytes().data(); }
std::span<char> shared_bytes() { return running.block->shared; }
bool block_has_ended() { return all_are(Progress::ended, running.block->threads); }
int multiprocessor() { return block_index() % multiprocessors; }
Word ticks() { return nanoseconds; }

// NOLINTNEXTLINE(misc-use-internal-linkage): amd_builtins.hpp has kernels declare it
extern "C" [[gnu::visibility("default")]] void* emulated_shared_memory() { return shared_memory(); }

const Word* gather(Word value) {
  running.thread->given = value;
  stop(Progress::gathering);
  return gathered.data();
}

void sleep_on(const void* event, const Reason& reason) {
  running.thread->event = event;
  running.thread->reason = &reason;
  stop(Progress::asleep);
}

void wake(const void* event) {
  for (Warp* warp : running.block->launch.warps) {
    for (Thread& lane : warp->lanes) {
      if (lane.progress != Progress::asleep || lane.event != event) continue;
      lane.progress = Progress::ready;
      warp->ready = true;
    }
  }
}

void yield() {
  running.warp->ready = true;
  stop(Progress::ready);
}

void defer(std::function<void()> work, Delay delay) {
  Launch& launch = running.block->launch;
  DeferredWork& pending =
      delay == Delay::behind_warps ? launch.behind_warps : launch.behind_everything;
  pending.emplace_back([block = running.block, work = std::move(work)] {
    running = {block, nullptr, nullptr};
    work();
  });
}

int new_state_index() {
  static int count = 0;
  return count++;
}

std::shared_ptr<void>& block_state_at(int index) {
  auto& states = running.block->states;
  if (index >= std::ssize(states)) states.resize(index + 1);
  return states[index];
}

}  // namespace emulated
