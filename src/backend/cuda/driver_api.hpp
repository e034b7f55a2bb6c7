// The part of the CUDA Driver API that attnjit uses, declared here so that the build needs no CUDA
// install. A test holds it to NVIDIA's header.
#pragma once

#include <cstdint>
#include <string_view>

#include "backend/vendor.hpp"

namespace attnjit::cuda {

using namespace vendor;
using DevicePointer = unsigned long long;

inline constexpr Result error_not_initialized = 3;
inline constexpr Result error_not_supported = 801;

inline constexpr int device_multiprocessors = 16;
inline constexpr int device_major = 75;
inline constexpr int device_minor = 76;
inline constexpr int pointer_context = 1;
inline constexpr int pointer_memory_type = 2;
inline constexpr int pointer_is_managed = 8;
inline constexpr int pointer_device = 9;
inline constexpr int memory_type_device = 2;
inline constexpr int function_max_dynamic_shared = 8;
inline constexpr int launch_programmatic_serialization = 6;
inline constexpr int map_type_uint8 = 0;
inline constexpr int map_type_uint16 = 1;
inline constexpr int map_interleave_none = 0;
inline constexpr int map_swizzle_64 = 2;
inline constexpr int map_swizzle_128 = 3;
inline constexpr int map_l2_promotion_128 = 2;  ///< 256 bytes make decode no faster.
inline constexpr int map_fill_zero = 0;
inline constexpr int resource_multiprocessors = 1;

struct DeviceResource {
  int type;
  char internal[92];
  unsigned multiprocessors;
  char rest[44];
};

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// X(symbol, parameters...). Each returns a Result.
#define ATTNJIT_DRIVER_FUNCTIONS(X)                                                       \
  X(cuInit, unsigned)                                                                     \
  X(cuDriverGetVersion, int*)                                                             \
  X(cuGetErrorName, Result, const char**)                                                 \
  X(cuGetErrorString, Result, const char**)                                               \
  X(cuDeviceGetCount, int*)                                                               \
  X(cuDeviceGetName, char*, int, int)                                                     \
  X(cuDeviceGetAttribute, int*, int, int)                                                 \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                               \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                    \
  X(cuCtxGetCurrent, Handle*)                                                             \
  X(cuCtxGetDevice, int*)                                                                 \
  X(cuCtxGetId, Handle, unsigned long long*)                                              \
  X(cuCtxPushCurrent_v2, Handle)                                                          \
  X(cuCtxPopCurrent_v2, Handle*)                                                          \
  X(cuStreamGetCtx, Handle, Handle*)                                                      \
  X(cuPointerGetAttributes, unsigned, int*, void**, DevicePointer)                        \
  X(cuThreadExchangeStreamCaptureMode, int*)                                              \
  X(cuModuleLoadData, Handle*, const void*)                                               \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                    \
  X(cuFuncSetAttribute, Handle, int, int)                                                 \
  X(cuTensorMapEncodeTiled, void*, int, std::uint32_t, void*, const std::uint64_t*,       \
    const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, int, int, int) \
  X(cuMemPoolCreate, Handle*, const PoolProperties*)                                      \
  X(cuMemPoolSetAttribute, Handle, int, void*)                                            \
  X(cuMemAllocFromPoolAsync, DevicePointer*, std::size_t, Handle, Handle)                 \
  X(cuMemFreeAsync, DevicePointer, Handle)                                                \
  X(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)

/// Those that attnjit can do without, and that are then null. Green contexts came with CUDA 12.4.
#define ATTNJIT_OPTIONAL_DRIVER_FUNCTIONS(X) \
  X(cuStreamIsCapturing, Handle, int*)       \
  X(cuStreamGetGreenCtx, Handle, Handle*)    \
  X(cuCtxFromGreenCtx, Handle*, Handle)      \
  X(cuCtxGetDevResource, Handle, DeviceResource*, int)

struct DriverApi {
  ATTNJIT_DRIVER_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)
  ATTNJIT_OPTIONAL_DRIVER_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)

  DynamicLibrary library;

  DriverApi();

  /// Throws driver_failed unless the call succeeded.
  void check(Result result, std::string_view call) const {
    if (result != success) throw_failure(result, call);
  }

  std::string describe(Result result) const;

 private:
  [[noreturn]] void throw_failure(Result result, std::string_view call) const;
};

}  // namespace attnjit::cuda
