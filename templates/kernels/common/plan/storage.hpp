// The planning kernel's shared memory, whose size the host reads too.
#pragma once

#include "kernels/common/plan/balance.hpp"

namespace attnjit::device {

/// What a sequence adds to the numberings, and the key by which it is ordered.
struct alignas(16) PlanCounts {
  int key;
  int pieces;
  int jobs;
  int partial_rows;
};

template <int Threads, int Warps>
struct PlanStorage {
  PlanCounts counts[Threads];
  PlanCounts earlier_rounds;
  Work works[Threads];
  Estimate estimates[Warps][candidate_limits];
  float costs[Warps];
  float longest_tiles[Warps];
  bool is_stale;
};

}  // namespace attnjit::device
