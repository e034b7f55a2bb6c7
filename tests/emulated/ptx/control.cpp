// Branches, named barriers and the handing over of registers.
#include <map>

#include "emulated/named_barriers.hpp"
#include "emulated/ptx/step.hpp"

namespace emulated::ptx {
namespace {

unsigned barrier_threads(const Step& step, int argument) {
  const unsigned threads = step.get(argument);
  require(threads > 0 && threads % warp_size == 0, "a named barrier cannot be for {} threads",
          threads);
  return threads;
}

void bar_sync(Step& step) { sync_at_barrier(step.get(0), barrier_threads(step, 1)); }
void bar_arrive(Step& step) { arrive_at_barrier(step.get(0), barrier_threads(step, 1)); }

void bar_any(Step& step) {
  const int votes = sync_at_barrier(step.get(1), barrier_threads(step, 2), step.get(3) != 0);
  step.set(0, votes > 0 ? 1 : 0);
}

/// A block starts with all the registers that its threads can share evenly, and gets no others.
struct RegisterPool {
  int at_first = (1 << 16) / least_blocks() / thread_count() / 8 * 8;
  std::map<int, int> held;  ///< By the threads that have changed theirs.
  int spare = 0;
};

void set_max_registers(Step& step) {
  auto& pool = block_state<RegisterPool>();
  int& held = pool.held.try_emplace(thread_index(), pool.at_first).first->second;
  const int wanted = step.get<int>(0);
  const int more = wanted - held;
  require(wanted >= 24 && wanted <= 256 && wanted % 8 == 0 && (step.has("inc") ? more : -more) >= 0,
          "setmaxnreg.{} cannot go from {} registers to {}", step.opcode()[1], held, wanted);
  while (pool.spare < more)
    sleep_on(&pool, [=] { return fmt::format("other warps to free {} registers a thread", more); });
  pool.spare -= more;
  held = wanted;
  if (more < 0) wake(&pool);
}

}  // namespace

std::span<const Form> control_forms() {
  static constexpr Form forms[]{{"bra?(.uni)", [](Step& step) { step.branch(); }},
                                {"bar.sync", bar_sync},
                                {"bar.arrive", bar_arrive},
                                {"bar.red.or.pred", bar_any},
                                {"setmaxnreg.@(inc|dec).sync.aligned.u32", set_max_registers}};
  return forms;
}

}  // namespace emulated::ptx
