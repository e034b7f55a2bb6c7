#include "backend/cuda/contexts.hpp"

#include <array>

namespace attnjit::cuda {

Home Contexts::locate(const View& tensor) const {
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
  if (memory_type != memory_type_device && !home.managed) home.refuse_host_memory();
  return home;
}

Handle Contexts::retain_primary(int device) const {
  const RelaxedCapture relaxed(api_.cuThreadExchangeStreamCaptureMode);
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
  return enter(stream, Home::of(tensors, [&](const View& tensor) { return locate(tensor); }));
}

Context Contexts::enter_device(void* stream, std::optional<int> ordinal) const {
  return enter(stream, Home::of(ordinal, devices_));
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
    home.check_stream(device);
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
