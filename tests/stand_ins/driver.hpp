// Controls a stand-in libcuda.so.1 with two GPUs: an sm_90 and an sm_80. It runs no kernel, but
// fails any call that the real driver would fail for its context or for a capture.
#pragma once

#include <string>
#include <vector>

#include "stand_ins/contexts.hpp"

#pragma GCC visibility push(default)
namespace stand_in {

struct Launch {
  std::string kernel;
  void* context;
  int device;
  unsigned blocks;
};

/// Memory that faults when the host touches it. `owner` is null for stream-ordered memory.
const char* allocate(int device, void* owner = nullptr, std::size_t bytes = std::size_t{5} << 30);

int allocations();
int releases();
int modules_loaded();
std::vector<std::string> cubins_loaded();  ///< Those of the real NVRTC.
std::vector<Launch> launches();

}  // namespace stand_in
#pragma GCC visibility pop
