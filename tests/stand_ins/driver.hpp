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

/// Five gigabytes that fault when the host touches them. `owner` is null for stream-ordered memory.
const char* allocate(int device, void* owner = nullptr);

void set_version(int version);
void set_capturing(bool capturing);
bool started();
int allocations();
int releases();
int modules_loaded();
std::vector<Launch> launches();

}  // namespace stand_in
#pragma GCC visibility pop
