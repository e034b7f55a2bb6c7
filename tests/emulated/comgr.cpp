// HIPRTC's comgr, which knows the emulator's target alone.
#include "emulated/machine.hpp"

using namespace attnjit::vendor;

// NOLINTBEGIN(readability-identifier-naming): AMD's names
#pragma GCC visibility push(default)
extern "C" {

Result amd_comgr_get_isa_count(std::size_t* count) {
  *count = 1;
  return success;
}

Result amd_comgr_get_isa_name(std::size_t /*index*/, const char** name) {
  static const std::string triple = "amdgcn-amd-amdhsa--" + emulated::target();
  *name = triple.c_str();
  return success;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
