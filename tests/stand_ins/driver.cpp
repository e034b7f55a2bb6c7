#include "stand_ins/driver.hpp"

#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>

#include "backend/cuda/driver_api.hpp"

namespace {

using namespace attnjit::cuda;

constexpr Result invalid_value = 1;
constexpr Result invalid_context = 201;
constexpr Result invalid_handle = 400;
constexpr Result capture_unsupported = 900;

struct Context {
  int device;
  unsigned long long id;  ///< 0 once destroyed.
};

struct Function {
  unsigned long long context;
  std::string name;
  int shared_bytes = 48 * 1024;
};

struct Allocation {
  DevicePointer base;
  std::size_t bytes;
  int device;
  void* owner;
};

struct State {
  std::mutex mutex;
  std::deque<Context> contexts{{0, 1}, {1, 2}};
  unsigned long long last_id = 2;
  std::deque<Handle> streams;
  std::deque<Function> functions;
  std::vector<Allocation> allocations;
  std::vector<stand_in::Launch> launches;
  std::vector<std::string> cubins;
};

/// Holds the lock for one expression or block.
struct Locked {
  static State& shared() {
    static State instance;
    return instance;
  }
  std::scoped_lock<std::mutex> lock{shared().mutex};
  State* operator->() const { return &shared(); }
};

std::atomic<int> driver_version = 13000;
std::atomic<bool> is_capturing = false;
std::atomic<bool> is_started = false;
std::atomic<int> pool_allocations = 0;
std::atomic<int> pool_releases = 0;
thread_local std::vector<Handle> context_stack;
thread_local int capture_mode = capture_mode_global;

Context* current() {
  return context_stack.empty() ? nullptr : static_cast<Context*>(context_stack.back());
}
bool breaks_capture() { return is_capturing && capture_mode != capture_mode_relaxed; }

template <class T, class Value>
Result give(T* destination, Value value) {
  *destination = value;
  return success;
}

}  // namespace

namespace stand_in {

void* create_context(int device) {
  const Locked state;
  const Context created{device, ++state->last_id};
  const auto free = std::ranges::find(state->contexts, 0U, &Context::id);
  return free == state->contexts.end() ? &state->contexts.emplace_back(created)
                                       : &(*free = created);
}

void destroy_context(void* context) { static_cast<Context*>(context)->id = 0; }
void* primary_context(int device) { return &Locked()->contexts[device]; }
void* current_context() { return current(); }
void set_current_context(void* context) {
  context_stack.assign(context == nullptr ? 0 : 1, context);
}
void* create_stream(void* context) {
  return static_cast<void*>(&Locked()->streams.emplace_back(context));
}

const char* allocate(int device, void* owner, std::size_t bytes) {
  const void* base =
      mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  Locked()->allocations.push_back({reinterpret_cast<DevicePointer>(base), bytes, device, owner});
  return static_cast<const char*>(base);
}

void set_version(int version) { driver_version = version; }
void set_capturing(bool capturing) { is_capturing = capturing; }
bool started() { return is_started; }
int allocations() { return pool_allocations; }
int releases() { return pool_releases; }
int modules_loaded() { return static_cast<int>(Locked()->functions.size()); }
std::vector<std::string> cubins_loaded() { return Locked()->cubins; }
std::vector<Launch> launches() { return Locked()->launches; }

}  // namespace stand_in

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): NVIDIA's names
#pragma GCC visibility push(default)
extern "C" {

Result cuInit(unsigned) { return give(&is_started, true); }
Result cuDriverGetVersion(int* version) { return give(version, driver_version.load()); }
Result cuGetErrorName(Result, const char**) { return invalid_value; }
Result cuGetErrorString(Result, const char**) { return invalid_value; }
Result cuDeviceGetCount(int* count) { return give(count, 2); }
Result cuDeviceGetName(char* name, int, int device) {
  return give(name, static_cast<char>('A' + device));
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (attribute == device_major) return give(value, 9 - device);
  return give(value, attribute == device_multiprocessors ? 132 : 0);
}

Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return breaks_capture() ? capture_unsupported : give(context, stand_in::primary_context(device));
}

Result cuDevicePrimaryCtxRelease_v2(int) { return success; }
Result cuCtxGetCurrent(Handle* context) { return give(context, current()); }
Result cuCtxGetDevice(int* device) {
  return current() == nullptr ? invalid_context : give(device, current()->device);
}
Result cuCtxGetId(Handle context, unsigned long long* id) {
  return give(id, static_cast<Context*>(context)->id);
}
Result cuCtxPushCurrent_v2(Handle context) { return give(&context_stack.emplace_back(), context); }

Result cuCtxPopCurrent_v2(Handle* context) {
  if (current() == nullptr) return invalid_context;
  *context = current();
  context_stack.pop_back();
  return success;
}

Result cuStreamGetCtx(Handle stream, Handle* context) {
  return give(context, *static_cast<Handle*>(stream));
}

Result cuPointerGetAttributes(unsigned count, const int* names, void** values,
                              DevicePointer pointer) {
  const Locked state;
  const auto found = std::ranges::find_if(state->allocations, [&](const Allocation& allocation) {
    return pointer - allocation.base < allocation.bytes;
  });
  if (found == state->allocations.end()) return success;
  for (unsigned i = 0; i < count; ++i) {
    if (names[i] == pointer_memory_type) give(static_cast<int*>(values[i]), memory_type_device);
    if (names[i] == pointer_device) give(static_cast<int*>(values[i]), found->device);
    if (names[i] == pointer_context) give(static_cast<Handle*>(values[i]), found->owner);
  }
  return success;
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}

Result cuModuleLoadData(Handle* module, const void* image) {
  if (breaks_capture()) return capture_unsupported;
  if (current() == nullptr) return invalid_context;
  if (std::memcmp(image, "\177ELF", 4) != 0) return invalid_value;
  if (const auto& elf = *static_cast<const Elf64_Ehdr*>(image);
      elf.e_ident[EI_CLASS] == ELFCLASS64) {
    Locked()->cubins.emplace_back(
        static_cast<const char*>(image),
        std::max(elf.e_phoff + std::size_t{elf.e_phnum} * elf.e_phentsize,
                 elf.e_shoff + std::size_t{elf.e_shnum} * elf.e_shentsize));
  }
  return give(module, &Locked()->functions.emplace_back(Function{current()->id, ""}));
}

Result cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  static_cast<Function*>(module)->name = name;
  return give(function, module);
}

Result cuFuncSetAttribute(Handle function, int, int bytes) {
  return give(&static_cast<Function*>(function)->shared_bytes, bytes);
}

Result cuTensorMapEncodeTiled(void* map, int, std::uint32_t, void* data,
                              const std::uint64_t* extents, const std::uint64_t* strides,
                              const std::uint32_t*, const std::uint32_t*, int, int, int, int) {
  const bool aligned =
      reinterpret_cast<std::uintptr_t>(map) % 64 == 0 &&
      (reinterpret_cast<std::uintptr_t>(data) | strides[0] | strides[1] | strides[2]) % 16 == 0;
  return aligned && std::count(extents, extents + 4, 0) == 0 ? success : invalid_value;
}

Result cuMemPoolCreate(Handle* pool, const PoolProperties*) {
  return breaks_capture() ? capture_unsupported : give(pool, &pool_allocations);
}
Result cuMemPoolSetAttribute(Handle, int, void*) { return success; }

Result cuMemAllocFromPoolAsync(DevicePointer* memory, std::size_t, Handle, Handle) {
  ++pool_allocations;
  return give(memory, 4096);
}

Result cuMemFreeAsync(DevicePointer, Handle) {
  ++pool_releases;
  return success;
}

Result cuLaunchKernelEx(const LaunchConfig* config, Handle handle, void**, void**) {
  const Function& function = *static_cast<Function*>(handle);
  if (current() == nullptr || current()->id != function.context) return invalid_handle;
  if (config->stream != nullptr && *static_cast<Handle*>(config->stream) != current())
    return invalid_handle;
  if (config->grid[0] == 0 || std::cmp_greater(config->shared_bytes, function.shared_bytes))
    return invalid_value;
  Locked()->launches.push_back({function.name, current(), current()->device, config->grid[0]});
  return success;
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
