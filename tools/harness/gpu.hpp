// Memory, streams and graphs: what a program around attnjit brings, and the library never needs.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/cuda/driver_api.hpp"

namespace attnjit::harness {

using cuda::DevicePointer;
using cuda::Handle;
using cuda::Result;

#define ATTNJIT_HARNESS_FUNCTIONS(X)                                  \
  X(cuCtxSetCurrent, Handle)                                          \
  X(cuCtxSynchronize, void)                                           \
  X(cuMemAlloc_v2, DevicePointer*, std::size_t)                       \
  X(cuMemFree_v2, DevicePointer)                                      \
  X(cuMemsetD8_v2, DevicePointer, unsigned char, std::size_t)         \
  X(cuMemcpyHtoD_v2, DevicePointer, const void*, std::size_t)         \
  X(cuMemcpyDtoH_v2, void*, DevicePointer, std::size_t)               \
  X(cuStreamCreate, Handle*, unsigned)                                \
  X(cuStreamDestroy_v2, Handle)                                       \
  X(cuStreamBeginCapture_v2, Handle, int)                             \
  X(cuStreamEndCapture, Handle, Handle*)                              \
  X(cuGraphInstantiateWithFlags, Handle*, Handle, unsigned long long) \
  X(cuGraphLaunch, Handle, Handle)                                    \
  X(cuGraphDestroy, Handle)                                           \
  X(cuGraphExecDestroy, Handle)                                       \
  X(cuEventCreate, Handle*, unsigned)                                 \
  X(cuEventDestroy_v2, Handle)                                        \
  X(cuEventRecord, Handle, Handle)                                    \
  X(cuEventElapsedTime, float*, Handle, Handle)

struct GpuApi : cuda::DriverApi {
  ATTNJIT_HARNESS_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)

  GpuApi() { ATTNJIT_HARNESS_FUNCTIONS(ATTNJIT_BIND_FUNCTION) }
};

/// Its first use makes the primary context of GPU 0 current. Throws driver_unavailable.
const GpuApi& gpu();

#define ATTNJIT_GPU(function, ...) \
  ::attnjit::harness::gpu().check(::attnjit::harness::gpu().function(__VA_ARGS__), #function)

/// Bytes of 0xFF at first, which is NaN in every dtype. Copies wait for all work on the GPU.
class DeviceBuffer {
 public:
  explicit DeviceBuffer(std::size_t bytes);

  char* data() const { return memory_.get(); }
  std::size_t size() const { return bytes_; }
  void poison() const;
  void write(std::size_t offset, const std::string& bytes) const;
  std::string read(std::size_t offset, std::size_t bytes) const;

 private:
  DevicePointer address(std::size_t offset) const;

  std::size_t bytes_;
  std::shared_ptr<char> memory_;
};

/// Does not wait for the default stream.
class Stream {
 public:
  Stream();

  Handle get() const { return stream_.get(); }

  /// GPU seconds for what `work` queues on this stream.
  double time(const std::function<void()>& work) const;

 private:
  std::shared_ptr<void> stream_;
};

class Graph {
 public:
  /// Captures, in global mode, what `work` queues on the stream.
  Graph(const Stream& stream, const std::function<void()>& work);

  void replay(const Stream& stream) const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace attnjit::harness
