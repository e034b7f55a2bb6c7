// Memory, streams and graphs: what a program around attnjit brings, and the library never needs.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/vendor.hpp"

namespace attnjit::harness {

using vendor::Handle;
using vendor::Result;

/// X(name, CUDA's symbol, HIP's symbol, parameters...). CUDA declares addresses as integers, which
/// are passed alike.
#define ATTNJIT_HARNESS_FUNCTIONS(X)                                                         \
  X(synchronise, cuCtxSynchronize, hipDeviceSynchronize, void)                               \
  X(attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, int*, int, int)                  \
  X(allocate, cuMemAlloc_v2, hipMalloc, void**, std::size_t)                                 \
  X(release, cuMemFree_v2, hipFree, void*)                                                   \
  X(fill, cuMemsetD8_v2, hipMemsetD8, void*, unsigned char, std::size_t)                     \
  X(upload, cuMemcpyHtoD_v2, hipMemcpyHtoD, void*, const void*, std::size_t)                 \
  X(download, cuMemcpyDtoH_v2, hipMemcpyDtoH, void*, void*, std::size_t)                     \
  X(create_stream, cuStreamCreate, hipStreamCreateWithFlags, Handle*, unsigned)              \
  X(destroy_stream, cuStreamDestroy_v2, hipStreamDestroy, Handle)                            \
  X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, Handle, int)              \
  X(end_capture, cuStreamEndCapture, hipStreamEndCapture, Handle, Handle*)                   \
  X(instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, Handle*, Handle, \
    unsigned long long)                                                                      \
  X(launch_graph, cuGraphLaunch, hipGraphLaunch, Handle, Handle)                             \
  X(destroy_graph, cuGraphDestroy, hipGraphDestroy, Handle)                                  \
  X(destroy_instance, cuGraphExecDestroy, hipGraphExecDestroy, Handle)                       \
  X(create_event, cuEventCreate, hipEventCreateWithFlags, Handle*, unsigned)                 \
  X(destroy_event, cuEventDestroy_v2, hipEventDestroy, Handle)                               \
  X(record_event, cuEventRecord, hipEventRecord, Handle, Handle)                             \
  X(elapsed_time, cuEventElapsedTime, hipEventElapsedTime, float*, Handle, Handle)

#define ATTNJIT_DECLARE_EITHER(name, cuda, hip, ...) ATTNJIT_DECLARE_FUNCTION(name, __VA_ARGS__)

struct GpuApi {
  ATTNJIT_HARNESS_FUNCTIONS(ATTNJIT_DECLARE_EITHER)

  /// Throws driver_failed unless the call succeeded.
  static void check(Result result, std::string_view call);
};

/// Its first use makes GPU 0 current. Throws driver_unavailable.
const GpuApi& gpu();

#define ATTNJIT_GPU(function, ...) \
  ::attnjit::harness::GpuApi::check(::attnjit::harness::gpu().function(__VA_ARGS__), #function)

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
