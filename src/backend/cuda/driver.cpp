#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "backend/cuda/contexts.hpp"
#include "backend/vendors.hpp"
#include "spec/call.hpp"
#include "support/hash.hpp"

namespace attnjit::cuda {
namespace {

/// The first that loads modules during a graph capture.
constexpr int least_version = 12030;

int start(const DriverApi& api) {
  int version = 0;
  api.cuDriverGetVersion(&version);
  const Result result = api.cuInit(0);
  if (result != success) {
    fail(ErrorCode::driver_unavailable, "the result of cuInit", api.describe(result),
         result == error_not_initialized ? fork_remedy
                                         : "check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (version < least_version) {
    fail(ErrorCode::driver_unavailable, "the driver's CUDA version", version_text(version),
         fmt::format("install a driver for CUDA {} or later", version_text(least_version)));
  }
  return version;
}

std::vector<Device> list_devices(const DriverApi& api) {
  int count = 0;
  api.check(api.cuDeviceGetCount(&count), "cuDeviceGetCount");
  if (count == 0) fail(ErrorCode::driver_unavailable, "the number of GPUs", 0, "check nvidia-smi");
  std::vector<Device> devices;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const auto attribute = [&](int name) {
      int value = 0;
      api.check(api.cuDeviceGetAttribute(&value, name, ordinal), "cuDeviceGetAttribute");
      return value;
    };
    std::array<char, 256> name{};
    api.check(api.cuDeviceGetName(name.data(), name.size() - 1, ordinal), "cuDeviceGetName");
    devices.push_back({.ordinal = ordinal,
                       .name = name.data(),
                       .target = {attribute(device_major) * 10 + attribute(device_minor)},
                       .multiprocessors = attribute(device_multiprocessors)});
  }
  return devices;
}

Handle create_pool(const DriverApi& api, int device) {
  const PoolProperties properties{.device = device};
  Handle pool = nullptr;
  api.check(api.cuMemPoolCreate(&pool, &properties), "cuMemPoolCreate");
  std::uint64_t kept_bytes = pool_kept_bytes;
  api.check(api.cuMemPoolSetAttribute(pool, pool_release_threshold, &kept_bytes),
            "cuMemPoolSetAttribute");
  return pool;
}

class CudaDriver final : public Driver {
 public:
  int version() const override { return version_; }
  const DynamicLibrary& library() const override { return api_.library; }
  std::string describe(Result result) const override { return api_.describe(result); }
  std::span<const Device> devices() const override { return devices_; }

  const Device& current_device() const override {
    return devices_[std::max(contexts_.current_ordinal(), 0)];
  }

  Context enter(void* stream, std::span<const View* const> tensors) const override {
    return contexts_.enter(stream, tensors);
  }

  Context enter_device(void* stream, std::optional<int> ordinal) const override {
    return contexts_.enter_device(stream, ordinal);
  }

  void leave(const Context& context) const noexcept override { contexts_.leave(context); }

  void* load(const Context& context, const std::string& binary, const std::string& entry,
             int shared_bytes) const override {
    // Shared by all runtimes, so that making one after another does not pile up modules.
    return functions_.get({context.id, Digest::of(binary)}, [&] {
      const RelaxedCapture relaxed(api_.cuThreadExchangeStreamCaptureMode);
      Handle module = nullptr;
      Handle function = nullptr;
      api_.check(api_.cuModuleLoadData(&module, binary.data()), "cuModuleLoadData");
      api_.check(api_.cuModuleGetFunction(&function, module, entry.c_str()), "cuModuleGetFunction");
      api_.check(api_.cuFuncSetAttribute(function, function_max_dynamic_shared, shared_bytes),
                 "cuFuncSetAttribute");
      return function;
    });
  }

  void map_tensor(device::TensorMap& map, const View& view, Box box) const override {
    const auto extent = [&](Axis axis) { return static_cast<std::uint64_t>(view.shape[axis]); };
    const auto stride = [&](Axis axis) {
      return static_cast<std::uint64_t>(view.strides[axis] * element_bytes(view.dtype));
    };
    const int parts = view.dtype == DType::fp32 ? 2 : 1;
    const std::array extents{parts * extent(column_axis), extent(row_axis), extent(head_axis),
                             extent(batch_axis)};
    const std::array strides{stride(row_axis), stride(head_axis), stride(batch_axis)};
    const bool bytes = element_bytes(view.dtype) == 1;
    const std::array<std::uint32_t, 4> sides{
        static_cast<std::uint32_t>(bytes ? box.bytes : box.bytes / 2),
        static_cast<std::uint32_t>(box.rows), static_cast<std::uint32_t>(box.heads), 1};
    constexpr std::array<std::uint32_t, 4> steps{1, 1, 1, 1};
    api_.check(api_.cuTensorMapEncodeTiled(
                   &map, bytes ? map_type_uint8 : map_type_uint16, extents.size(), view.data,
                   extents.data(), strides.data(), sides.data(), steps.data(), map_interleave_none,
                   box.swizzle == 64 ? map_swizzle_64 : map_swizzle_128, map_l2_promotion_128,
                   map_fill_zero),
               "cuTensorMapEncodeTiled");
  }

  void* allocate(const Context& context, std::size_t bytes, void* stream) const override {
    const RelaxedCapture relaxed(api_.cuThreadExchangeStreamCaptureMode);
    Handle pool = pools_.get(context.device->ordinal,
                             [&] { return create_pool(api_, context.device->ordinal); });
    DevicePointer memory = 0;
    api_.check(api_.cuMemAllocFromPoolAsync(&memory, bytes, pool, stream),
               "cuMemAllocFromPoolAsync");
    return reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(void* memory, void* stream) const noexcept override {
    const RelaxedCapture relaxed(api_.cuThreadExchangeStreamCaptureMode);
    api_.cuMemFreeAsync(reinterpret_cast<DevicePointer>(memory), stream);
  }

  void launch(const Launch& launch) const override {
    LaunchAttribute early_start{launch_programmatic_serialization, {1}};
    const LaunchConfig config{.grid = {static_cast<unsigned>(launch.blocks), 1, 1},
                              .block = {static_cast<unsigned>(launch.threads), 1, 1},
                              .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
                              .stream = launch.stream,
                              .attributes = &early_start,
                              .attribute_count = launch.starts_early ? 1U : 0U};
    void* params = launch.params;
    api_.check(api_.cuLaunchKernelEx(&config, launch.function, &params, nullptr),
               "cuLaunchKernelEx");
  }

 private:
  DriverApi api_;
  int version_ = start(api_);
  std::vector<Device> devices_ = list_devices(api_);
  Contexts contexts_{api_, devices_};
  mutable OnceTable<std::pair<std::uint64_t, Digest>, Handle> functions_;
  mutable OnceTable<int, Handle> pools_;  ///< By device.
};

}  // namespace

std::unique_ptr<Driver> start_driver() { return std::make_unique<CudaDriver>(); }

}  // namespace attnjit::cuda
