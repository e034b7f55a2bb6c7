#include <memory>
#include <vector>

#include "backend/hip/hip_api.hpp"
#include "backend/hip/rocm_search.hpp"
#include "backend/home.hpp"
#include "backend/vendors.hpp"
#include "support/hash.hpp"
#include "support/once_table.hpp"

namespace attnjit::hip {
namespace {

std::optional<std::filesystem::path> find_runtime() {
  return find_rocm_library("libamdhip64", rocm_folders("libamdhip64"));
}

struct RuntimeApi {
  ATTNJIT_HIP_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)
  ATTNJIT_OPTIONAL_HIP_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)
  const char* (*name_of)(Result) = nullptr;

  DynamicLibrary library{
      find_runtime().value_or("libamdhip64.so"), ErrorCode::driver_unavailable,
      "running a kernel on an AMD GPU needs ROCm 6 or later; ROCM_PATH can name it"};

  RuntimeApi() {
    ATTNJIT_HIP_FUNCTIONS(ATTNJIT_BIND_FUNCTION)
    ATTNJIT_OPTIONAL_HIP_FUNCTIONS(ATTNJIT_BIND_IF_PRESENT)
    library.bind(name_of, "hipGetErrorName");
  }

  /// HIP also keeps each error for the thread, where the caller's next check would find it.
  void check(Result result, std::string_view call, ErrorCode code = ErrorCode::driver_failed,
             std::string_view remedy =
                 "check the stream, and whether earlier work on this GPU failed") const {
    if (result == success) return;
    hipGetLastError();
    fail(code, fmt::format("the result of {}", call), name_of(result), remedy);
  }
};

int start_runtime(const RuntimeApi& api) {
  api.check(api.hipInit(0), "hipInit", ErrorCode::driver_unavailable,
            "check rocminfo, HIP_VISIBLE_DEVICES and the access to /dev/kfd");
  int full = 0;
  api.check(api.hipRuntimeGetVersion(&full), "hipRuntimeGetVersion");
  return full / 10'000'000 * 1000 + full / 100'000 % 100 * 10;
}

std::vector<Device> list_gpus(const RuntimeApi& api) {
  int count = 0;
  api.check(api.hipGetDeviceCount(&count), "hipGetDeviceCount", ErrorCode::driver_unavailable,
            "check rocminfo");
  if (count == 0) fail(ErrorCode::driver_unavailable, "the number of GPUs", 0, "check rocminfo");
  std::vector<Device> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    DeviceProperties properties{};
    api.check(api.hipGetDevicePropertiesR0600(&properties, ordinal), "hipGetDeviceProperties");
    const std::string_view architecture = properties.architecture;  // With features after a colon.
    devices.push_back({.ordinal = ordinal,
                       .name = properties.name,
                       .target = Target::named(architecture.substr(0, architecture.find(':')))
                                     .value_or(Target{.gfx = 1}),
                       .multiprocessors = properties.multiprocessors});
  }
  return devices;
}

/// HIP has one context for each GPU.
class HipDriver final : public Driver {
 public:
  int version() const override { return version_; }
  const DynamicLibrary& library() const override { return api_.library; }
  std::string describe(Result result) const override { return api_.name_of(result); }
  std::span<const Device> devices() const override { return devices_; }
  const Device& current_device() const override { return devices_[current_ordinal()]; }

  Context enter(void* stream, std::span<const View* const> tensors) const override {
    return enter(stream,
                 Home::of(tensors, [&](const View& tensor) { return locate(tensor, stream); }));
  }

  Context enter_device(void* stream, std::optional<int> ordinal) const override {
    return enter(stream, Home::of(ordinal, devices_));
  }

  void leave(const Context& context) const noexcept override {
    if (context.switched) api_.hipSetDevice(context.previous);
  }

  void* load(const Context& context, const std::string& binary, const std::string& entry,
             int /*shared_bytes*/) const override {
    const Loaded& loaded = functions_.get({context.id, Digest::of(binary)}, [&] {
      const RelaxedCapture relaxed(api_.hipThreadExchangeStreamCaptureMode);
      Loaded made{std::make_unique<const std::string>(binary), nullptr};
      Handle module = nullptr;
      api_.check(api_.hipModuleLoadData(&module, made.image->data()), "hipModuleLoadData");
      api_.check(api_.hipModuleGetFunction(&made.function, module, entry.c_str()),
                 "hipModuleGetFunction");
      return made;
    });
    return loaded.function;
  }

  void map_tensor(device::TensorMap& /*map*/, const View& /*view*/, Box /*box*/) const override {
    fail(ErrorCode::internal_error, "a tensor map", "wanted on an AMD GPU", "report this as a bug");
  }

  void* allocate(const Context& context, std::size_t bytes, void* stream) const override {
    const RelaxedCapture relaxed(api_.hipThreadExchangeStreamCaptureMode);
    const int device = context.device->ordinal;
    Handle pool = pools_.get(device, [&] { return create_pool(device); });
    void* memory = nullptr;
    api_.check(api_.hipMallocFromPoolAsync(&memory, bytes, pool, stream), "hipMallocFromPoolAsync");
    return memory;
  }

  void release(void* memory, void* stream) const noexcept override {
    const RelaxedCapture relaxed(api_.hipThreadExchangeStreamCaptureMode);
    api_.hipFreeAsync(memory, stream);
  }

  void launch(const Launch& launch) const override {
    void* params = launch.params;
    api_.check(api_.hipModuleLaunchKernel(launch.function, launch.blocks, 1, 1, launch.threads, 1,
                                          1, launch.shared_bytes, launch.stream, &params, nullptr),
               "hipModuleLaunchKernel");
  }

 private:
  struct Loaded {
    std::unique_ptr<const std::string> image;  ///< HIP does not promise to copy it.
    Handle function;
  };

  int current_ordinal() const {
    int device = 0;
    api_.check(api_.hipGetDevice(&device), "hipGetDevice");
    return device;
  }

  Home locate(const View& tensor, void* stream) const {
    PointerAttributes attributes{};
    const Result result = api_.hipPointerGetAttributes(&attributes, tensor.data);
    // That is how some releases tell of memory that they do not know.
    if (result == error_invalid_value) {
      api_.hipGetLastError();
    } else {
      api_.check(result, "hipPointerGetAttributes");
    }
    const Home home{&tensor, attributes.device, nullptr, attributes.is_managed != 0};
    if (attributes.type == memory_type_device || home.managed) return home;
    if (attributes.type != memory_type_unknown || !is_capturing(stream)) home.refuse_host_memory();
    return Home::in_graph(tensor);
  }

  bool is_capturing(void* stream) const {
    int status = capture_status_none;
    if (api_.hipStreamIsCapturing == nullptr) return false;
    if (api_.hipStreamIsCapturing(stream, &status) == success) return status != capture_status_none;
    api_.hipGetLastError();
    return false;
  }

  /// The GPU is the stream's. For a default stream it is the tensors', if they have one.
  Context enter(void* stream, const Home& home) const {
    const int current = current_ordinal();
    int device = home.managed ? current : home.device;
    if (reinterpret_cast<std::uintptr_t>(stream) > last_default_stream) {
      api_.check(api_.hipStreamGetDevice(stream, &device), "hipStreamGetDevice");
      home.check_stream(device);
    }
    if (device != current) api_.check(api_.hipSetDevice(device), "hipSetDevice");
    return {.id = static_cast<std::uint64_t>(device) + 1,
            .device = &devices_[device],
            .multiprocessors = devices_[device].multiprocessors,
            .switched = device != current,
            .previous = current};
  }

  Handle create_pool(int device) const {
    const PoolProperties properties{.device = device};
    Handle pool = nullptr;
    api_.check(api_.hipMemPoolCreate(&pool, &properties), "hipMemPoolCreate");
    std::uint64_t kept_bytes = pool_kept_bytes;
    api_.check(api_.hipMemPoolSetAttribute(pool, pool_release_threshold, &kept_bytes),
               "hipMemPoolSetAttribute");
    return pool;
  }

  RuntimeApi api_;
  int version_ = start_runtime(api_);
  std::vector<Device> devices_ = list_gpus(api_);
  mutable OnceTable<std::pair<std::uint64_t, Digest>, Loaded> functions_;
  mutable OnceTable<int, Handle> pools_;  ///< By device.
};

}  // namespace

bool is_installed() { return find_runtime().has_value(); }

std::unique_ptr<Driver> start_driver() { return std::make_unique<HipDriver>(); }

}  // namespace attnjit::hip
