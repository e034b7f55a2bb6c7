#include "stand_ins/nvrtc.hpp"

#include <atomic>
#include <string>

#include "backend/cuda/nvrtc_api.hpp"

namespace {

using namespace attnjit::cuda;

std::atomic<bool> holding = false;
std::atomic<bool> held = false;
std::atomic<bool> builtins_lost = false;

/// A program's handle is the text of its result.
std::string& text(Handle program) { return *static_cast<std::string*>(program); }

Result measure(Handle program, std::size_t* size) {
  *size = text(program).size();
  return success;
}

Result copy(Handle program, char* destination) {
  text(program).copy(destination, text(program).size());
  return success;
}

}  // namespace

namespace stand_in {

void hold_compiles() { holding = true; }
void wait_for_held_compile() { held.wait(false); }
void lose_builtins() { builtins_lost = true; }

void release_compiles() {
  holding = false;
  holding.notify_all();
}

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): NVIDIA's names
#pragma GCC visibility push(default)
extern "C" {

Result nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = 3;
  return success;
}

Result nvrtcGetNumSupportedArchs(int* count) {
  *count = 2;
  return success;
}

Result nvrtcGetSupportedArchs(int* targets) {
  targets[0] = 70;
  targets[1] = 80;
  return success;
}

Result nvrtcCreateProgram(Handle* program, const char* source, const char*, int, const char* const*,
                          const char* const*) {
  *program = new std::string(std::string("\177ELF") + source);
  return success;
}

Result nvrtcDestroyProgram(Handle* program) {
  delete &text(*program);
  return success;
}

Result nvrtcCompileProgram(Handle program, int, const char* const*) {
  if (holding) {
    held = true;
    held.notify_all();
    holding.wait(true);
  }
  if (!builtins_lost) return success;
  text(program) = "the stand-in's log";
  return nvrtc_builtins_failure;
}

Result nvrtcGetProgramLogSize(Handle program, std::size_t* size) { return measure(program, size); }
Result nvrtcGetProgramLog(Handle program, char* log) { return copy(program, log); }
Result nvrtcGetPTXSize(Handle program, std::size_t* size) { return measure(program, size); }
Result nvrtcGetPTX(Handle program, char* ptx) { return copy(program, ptx); }
Result nvrtcGetCUBINSize(Handle program, std::size_t* size) { return measure(program, size); }
Result nvrtcGetCUBIN(Handle program, char* cubin) { return copy(program, cubin); }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
