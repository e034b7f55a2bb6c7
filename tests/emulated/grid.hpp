// Runs a kernel's threads on the CPU.
#pragma once

#include "emulated/device/emulated.hpp"

namespace emulated {

struct Grid {
  int blocks;
  int threads;
  unsigned shared_bytes;
};

/// One at a time. False if some threads wait for others that will never come.
bool run(const Kernel& kernel, const Grid& grid, const void* params);

}  // namespace emulated
