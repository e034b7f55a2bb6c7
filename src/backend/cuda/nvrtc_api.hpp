// The part of NVRTC that attnjit uses. A test holds it to NVIDIA's header.
#pragma once

#include <cstddef>

#include "backend/cuda/driver_api.hpp"

namespace attnjit::cuda {

/// X(symbol, parameters...). Each returns a Result.
#define ATTNJIT_NVRTC_FUNCTIONS(X)                                                  \
  X(nvrtcVersion, int*, int*)                                                       \
  X(nvrtcGetNumSupportedArchs, int*)                                                \
  X(nvrtcGetSupportedArchs, int*)                                                   \
  X(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, \
    const char* const*)                                                             \
  X(nvrtcDestroyProgram, Handle*)                                                   \
  X(nvrtcCompileProgram, Handle, int, const char* const*)                           \
  X(nvrtcGetProgramLogSize, Handle, std::size_t*)                                   \
  X(nvrtcGetProgramLog, Handle, char*)                                              \
  X(nvrtcGetPTXSize, Handle, std::size_t*)                                          \
  X(nvrtcGetPTX, Handle, char*)                                                     \
  X(nvrtcGetCUBINSize, Handle, std::size_t*)                                        \
  X(nvrtcGetCUBIN, Handle, char*)

inline constexpr Result nvrtc_builtins_failure = 7;

struct NvrtcApi {
  ATTNJIT_NVRTC_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)

  explicit NvrtcApi(const DynamicLibrary& library) {
    ATTNJIT_NVRTC_FUNCTIONS(ATTNJIT_BIND_FUNCTION)
  }
};

}  // namespace attnjit::cuda
