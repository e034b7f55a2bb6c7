// A libcuda.so.1 whose one GPU is the CPU. Work is done as it is queued, or as its graph replays.
#include <dlfcn.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "emulated/grid.hpp"
#include "emulated/guarded_memory.hpp"
#include "stand_ins/contexts.hpp"

using namespace attnjit::cuda;
using namespace stand_in;

namespace {

constexpr Result invalid_image = 200;
constexpr Result launch_failed = 719;
constexpr Result not_supported = 801;

using Memory = std::shared_ptr<emulated::GuardedMemory>;
using Work = std::function<Result()>;
using Graph = std::vector<Work>;

std::mutex gpu_mutex;
std::map<DevicePointer, Memory> memories;
std::map<Handle, Graph> captures;  ///< By stream.

void* host_pointer(DevicePointer pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

Result queue(Handle stream, Work work) {
  const std::scoped_lock lock(gpu_mutex);
  const auto capture = captures.find(stream);
  if (capture == captures.end()) return work();
  capture->second.push_back(std::move(work));
  return success;
}

/// Aligned to less than a GPU's memory is, to end nearer its guard.
DevicePointer allocate(std::size_t bytes, void* owner) {
  const auto memory = std::make_shared<emulated::GuardedMemory>(bytes, 16);
  const auto pointer = reinterpret_cast<DevicePointer>(memory->data());
  add_allocation(memory->data(), bytes, 0, owner);
  const std::scoped_lock lock(gpu_mutex);
  memories[pointer] = memory;
  return pointer;
}

/// A graph that was captured with the memory keeps it.
Result release(DevicePointer pointer, Handle stream) {
  remove_allocation(host_pointer(pointer));
  std::unique_lock lock(gpu_mutex);
  const auto entry = memories.extract(pointer);
  lock.unlock();
  return entry ? queue(stream, [memory = entry.mapped()] { return success; }) : invalid_value;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): NVIDIA's names
#pragma GCC visibility push(default)
extern "C" {

Result cuGetErrorName(Result result, const char** name) {
  return result == launch_failed ? give(name, "CUDA_ERROR_LAUNCH_FAILED") : invalid_value;
}
Result cuGetErrorString(Result, const char** text) {
  return give(text, "threads wait for others that never come");
}

Result cuDeviceGetCount(int* count) { return give(count, 1); }
Result cuDeviceGetName(char* name, int size, int) {
  std::strncpy(name, "emulator", size);
  return success;
}
Result cuDeviceGetAttribute(int* value, int attribute, int) {
  return give(value, attribute == device_minor ? 9 : 8);  // sm_89, with 8 multiprocessors.
}

Result cuCtxSetCurrent(Handle context) {
  set_current_context(context);
  return success;
}
Result cuCtxSynchronize() { return success; }
Result cuStreamCreate(Handle* stream, unsigned) {
  return give(stream, create_stream(current_context()));
}
Result cuStreamDestroy_v2(Handle) { return success; }

Result cuMemAlloc_v2(DevicePointer* memory, std::size_t bytes) {
  return give(memory, allocate(bytes, current_context()));
}
Result cuMemFree_v2(DevicePointer memory) { return release(memory, nullptr); }
Result cuMemPoolCreate(Handle* pool, const PoolProperties*) { return give(pool, &memories); }
Result cuMemPoolSetAttribute(Handle, int, void*) { return success; }

Result cuMemAllocFromPoolAsync(DevicePointer* memory, std::size_t bytes, Handle, Handle stream) {
  *memory = allocate(bytes, nullptr);
  return queue(stream, [data = host_pointer(*memory), bytes] {
    std::memset(data, 0xff, bytes);
    return success;
  });
}
Result cuMemFreeAsync(DevicePointer memory, Handle stream) { return release(memory, stream); }

Result cuMemsetD8_v2(DevicePointer memory, unsigned char byte, std::size_t bytes) {
  std::memset(host_pointer(memory), byte, bytes);
  return success;
}
Result cuMemcpyHtoD_v2(DevicePointer to, const void* from, std::size_t bytes) {
  std::memcpy(host_pointer(to), from, bytes);
  return success;
}
Result cuMemcpyDtoH_v2(void* to, DevicePointer from, std::size_t bytes) {
  std::memcpy(to, host_pointer(from), bytes);
  return success;
}

/// The file stays open, or the loader would take the next of its name for this one.
Result cuModuleLoadData(Handle* module, const void* image) {
  const std::string_view binary = elf_at(image);
  const int file = memfd_create("kernel", MFD_CLOEXEC);
  if (write(file, binary.data(), binary.size()) != std::ssize(binary)) return invalid_image;
  *module = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *module == nullptr ? invalid_image : success;
}
Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  if (dlsym(module, name) == nullptr) return invalid_value;
  return give(function, dlsym(module, "emulated_kernel"));
}
Result cuFuncSetAttribute(Handle, int, int) { return success; }

Result cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** params, void**) {
  const auto& kernel = *static_cast<const emulated::Kernel*>(function);
  const emulated::Grid grid{static_cast<int>(config->grid[0]), static_cast<int>(config->block[0]),
                            config->shared_bytes};
  if (grid.blocks < 1 || grid.threads < 1 || grid.threads > 1024) return invalid_value;
  const std::string copy(static_cast<const char*>(params[0]), kernel.params_bytes);
  return queue(config->stream, [&kernel, grid, copy] {
    return emulated::run(kernel, grid, copy.data()) ? success : launch_failed;
  });
}

Result cuStreamBeginCapture_v2(Handle stream, int) {
  const std::scoped_lock lock(gpu_mutex);
  return captures.try_emplace(stream).second ? success : invalid_value;
}
Result cuStreamEndCapture(Handle stream, Handle* graph) {
  const std::scoped_lock lock(gpu_mutex);
  const auto capture = captures.extract(stream);
  return capture ? give(graph, new Graph(capture.mapped())) : invalid_value;
}
Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  return give(executable, new Graph(*static_cast<Graph*>(graph)));
}
Result cuGraphLaunch(Handle graph, Handle stream) {
  for (const Work& work : *static_cast<Graph*>(graph)) {
    if (const Result result = queue(stream, work); result != success) return result;
  }
  return success;
}
Result cuGraphDestroy(Handle graph) {
  delete static_cast<Graph*>(graph);
  return success;
}
Result cuGraphExecDestroy(Handle graph) { return cuGraphDestroy(graph); }

// It has no copy engine, and its times would mean nothing.
Result cuTensorMapEncodeTiled() { return not_supported; }
Result cuEventCreate() { return not_supported; }
Result cuEventDestroy_v2() { return not_supported; }
Result cuEventRecord() { return not_supported; }
Result cuEventElapsedTime() { return not_supported; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
