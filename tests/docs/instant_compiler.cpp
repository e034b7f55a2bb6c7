// The stand-in NVRTC, taught the targets that the examples name, so that they warm in no time.
// It serves as HIPRTC too, and as the comgr beside that.
#include <algorithm>
#include <array>

#include "stand_ins/nvrtc_functions.hpp"

using namespace attnjit::cuda;

namespace {

constexpr std::array nvidia_targets{70, 75, 80, 86, 89, 90, 100, 120};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the vendors' names
#pragma GCC visibility push(default)
extern "C" {

Result nvrtcGetNumSupportedArchs(int* count) {
  *count = nvidia_targets.size();
  return success;
}

Result nvrtcGetSupportedArchs(int* targets) {
  std::ranges::copy(nvidia_targets, targets);
  return success;
}

Result amd_comgr_get_isa_count(std::size_t* count) {
  *count = 1;
  return success;
}

Result amd_comgr_get_isa_name(std::size_t /*index*/, const char** name) {
  *name = "amdgcn-amd-amdhsa--gfx942";
  return success;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
