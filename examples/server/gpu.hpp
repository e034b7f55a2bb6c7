// Memory, a stream and graphs, from the CUDA driver. It is opened at run time so that this example
// builds with no CUDA install. Your program would make the same calls through cuda_runtime.h.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace server {

inline void* driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) throw std::runtime_error("this example needs an NVIDIA driver");
  return function;
}

/// The arguments must have the very types that the function takes.
template <class... Args>
void cuda(const char* name, Args... args) {
  if (const int result = reinterpret_cast<int (*)(Args...)>(driver_function(name))(args...))
    throw std::runtime_error(std::string(name) + " failed with error " + std::to_string(result));
}

/// Owns a handle of the driver's, and gives it back through the function `destroy`.
inline std::shared_ptr<void> owned(void* handle, const char* destroy) {
  return {handle, reinterpret_cast<int (*)(void*)>(driver_function(destroy))};
}

inline void use_gpu(int device) {
  void* context = nullptr;
  cuda("cuInit", 0U);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxSetCurrent", context);
}

/// It starts as zeros. Its copies keep their order with the work on a Stream.
template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t size) {
    void* memory = nullptr;
    cuda("cuMemAlloc_v2", &memory, size * sizeof(T));
    memory_ = owned(memory, "cuMemFree_v2");
    cuda("cuMemsetD8_v2", memory, std::byte{0}, size * sizeof(T));
  }

  T* data() const { return static_cast<T*>(memory_.get()); }

  void upload(const std::vector<T>& values) const {
    cuda("cuMemcpyHtoD_v2", data(), values.data(), values.size() * sizeof(T));
  }

  std::vector<T> download(std::size_t size) const {
    std::vector<T> values(size);
    cuda("cuMemcpyDtoH_v2", values.data(), data(), size * sizeof(T));
    return values;
  }

 private:
  std::shared_ptr<void> memory_;
};

class Stream {
 public:
  Stream() {
    void* stream = nullptr;
    cuda("cuStreamCreate", &stream, 0U);
    stream_ = owned(stream, "cuStreamDestroy_v2");
  }

  void* get() const { return stream_.get(); }

 private:
  std::shared_ptr<void> stream_;
};

class Graph {
 public:
  /// Captures what `work` queues on the stream.
  Graph(const Stream& stream, const std::function<void()>& work) {
    constexpr int global_mode = 0;
    void* graph = nullptr;
    cuda("cuStreamBeginCapture_v2", stream.get(), global_mode);
    work();
    cuda("cuStreamEndCapture", stream.get(), &graph);
    const auto captured = owned(graph, "cuGraphDestroy");
    void* executable = nullptr;
    cuda("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
    executable_ = owned(executable, "cuGraphExecDestroy");
  }

  void launch(const Stream& stream) const {
    cuda("cuGraphLaunch", executable_.get(), stream.get());
  }

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace server
