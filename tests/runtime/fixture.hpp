// These tests drive the public API against the stand-in driver. Each needs a process of its own,
// as CTest gives it.
#pragma once

#include "stand_ins/driver.hpp"
#include "stand_ins/nvrtc.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

inline constexpr int hopper_gpu = 0;
inline constexpr int ampere_gpu = 1;

struct ColdCache {
  TempFolder cache;
  ScopedVariable any_family{"ATTNJIT_FAMILY", ""};
  RuntimeOptions options{.cache_dir = cache.path()};
};

/// For tests on the sm_80 GPU that have no need of a real binary.
struct QuickCompiler : ColdCache {
  ScopedVariable nvrtc{"ATTNJIT_NVRTC", ATTNJIT_STAND_IN_NVRTC};
};

/// An odd head dim comes in fp32, so that it has one small kernel of its own.
inline ForwardArgs call_on(int device, std::int64_t head_dim = 16, void* owner = nullptr) {
  return args_for({.q_len = 64, .kv_len = 64, .head_dim = head_dim},
                  head_dim % 2 == 0 ? DType::bf16 : DType::fp32, stand_in::allocate(device, owner));
}

}  // namespace attnjit::test
