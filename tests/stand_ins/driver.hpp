// Controls a stand-in libcuda.so.1 with two GPUs: an sm_90 and an sm_80. It runs no kernel, but
// fails any call that the real driver would fail for its context or for a capture.
#pragma once

#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace stand_in {

struct Launch {
  std::string kernel;
  void* context;
  int device;
  unsigned blocks;
};

/// The handle of a destroyed context is used again, as the real driver's may be.
void* create_context(int device);
void destroy_context(void* context);
void* primary_context(int device);
void* current_context();
void set_current_context(void* context);
void* create_stream(void* context);

/// Memory that faults when the host touches it. `owner` is null for stream-ordered memory.
const char* allocate(int device, void* owner = nullptr, std::size_t bytes = std::size_t{5} << 30);

void set_version(int version);
void set_capturing(bool capturing);
bool started();
int allocations();
int releases();
int modules_loaded();
std::vector<std::string> cubins_loaded();  ///< Those of the real NVRTC.
std::vector<Launch> launches();

}  // namespace stand_in
#pragma GCC visibility pop
