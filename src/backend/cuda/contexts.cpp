#include "backend/cuda/contexts.hpp"

#include <array>

namespace attnjit::cuda {

Contexts::Home Contexts::locate(const View& tensor) const {
  Home home{.tensor = &tensor};
  int memory_type = 0;
  int managed = 0;
  // By device rather than by context: stream-ordered memory has none.
  std::array names{pointer_memory_type, pointer_device, pointer_context, pointer_is_managed};
  std::array<void*, 4> values{&memory_type, &home.device, static_cast<void*>(&home.context),
                              &managed};
  api_.check(
      api_.cuPointerGetAttributes(names.size(), names.data(), values.data(), tensor.address()),
      "cuPointerGetAttributes");
  home.managed = managed != 0;
  if (memory_type != memory_type_device && !home.managed) {
    refuse(fmt::format("{}.data", tensor.name),
           fmt::format("{}, which is not device memory", tensor.data),
           "copy the tensor to the GPU");
  }
  return home;
}

Contexts::Home Contexts::common_home(std::span<const View* const> tensors) const {
  Home common;
  for (const View* tensor : tensors) {
    if (tensor->empty()) continue;
    const Home home = locate(*tensor);
    if (common.tensor == nullptr || (common.managed && !home.managed)) common = home;
    if (!home.managed && home.device != common.device) {
      refuse(fmt::format("{}.data", tensor->name), fmt::format("on GPU {}", home.device),
             fmt::format("move it to GPU {}, where {} is", common.device, common.tensor->name));
    }
  }
  return common;
}

Handle Contexts::retain_primary(int device) const {
  const RelaxedCapture relaxed(api_);
  const auto retain = [&] {
    Handle context = nullptr;
    api_.check(api_.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
    return context;
  };
  // One lasting reference keeps the context alive under running kernels. One more for each visit
  // revives it after a device reset.
  primaries_.get(device, retain);
  return retain();
}

int Contexts::current_ordinal() const {
  int device = -1;
  return api_.cuCtxGetDevice(&device) == success ? device : -1;
}

Context Contexts::enter(void* stream, std::span<const View* const> tensors) const {
  return enter(stream, common_home(tensors));
}

Context Contexts::enter_device(void* stream, std::optional<int> ordinal) const {
  const int device = ordinal.value_or(0);
  if (device < 0 || device >= std::ssize(devices_))
    refuse("device", device, fmt::format("name a GPU from 0 to {}", devices_.size() - 1));
  return enter(stream, Home{.device = device, .managed = !ordinal});
}

Context Contexts::enter(void* stream, const Home& home) const {
  Handle current = nullptr;
  api_.check(api_.cuCtxGetCurrent(&current), "cuCtxGetCurrent");

  Context context;
  Handle wanted = current;
  int device = current_ordinal();
  if (reinterpret_cast<std::uintptr_t>(stream) > last_default_stream) {
    api_.check(api_.cuStreamGetCtx(stream, &wanted), "cuStreamGetCtx");
  } else if (device < 0 || (device != home.device && !home.managed)) {
    context.device = &devices_[home.device];
    context.retained = home.context == nullptr;
    wanted = context.retained ? retain_primary(home.device) : home.context;
  }

  try {
    if (wanted != current) {
      api_.check(api_.cuCtxPushCurrent_v2(wanted), "cuCtxPushCurrent");
      context.switched = true;
    }
    if (context.switched || device < 0) api_.check(api_.cuCtxGetDevice(&device), "cuCtxGetDevice");
    if (device != home.device && !home.managed) {
      refuse("stream", fmt::format("on GPU {}", device),
             home.tensor == nullptr
                 ? fmt::format("pass a stream of GPU {}, the device given", home.device)
                 : fmt::format("pass a stream of GPU {}, where {} is", home.device,
                               home.tensor->name));
    }
    unsigned long long id = 0;
    api_.check(api_.cuCtxGetId(wanted, &id), "cuCtxGetId");
    context.id = id;
    context.device = &devices_[device];
    return context;
  } catch (...) {
    leave(context);
    throw;
  }
}

void Contexts::leave(const Context& context) const noexcept {
  Handle popped = nullptr;
  if (context.switched) api_.cuCtxPopCurrent_v2(&popped);
  if (context.retained) api_.cuDevicePrimaryCtxRelease_v2(context.device->ordinal);
}

}  // namespace attnjit::cuda
