#include "backend/cuda/contexts.hpp"

#include <array>

namespace attnjit::cuda {

Home Contexts::locate(const View& tensor, void* stream) const {
  Home home{.tensor = &tensor};
  int memory_type = memory_type_unknown;
  int managed = 0;
  // By device rather than by context: stream-ordered memory has none.
  std::array names{pointer_memory_type, pointer_device, pointer_context, pointer_is_managed};
  std::array<void*, 4> values{&memory_type, &home.device, static_cast<void*>(&home.context),
                              &managed};
  api_.check(
      api_.cuPointerGetAttributes(names.size(), names.data(), values.data(), tensor.address()),
      "cuPointerGetAttributes");
  home.managed = managed != 0;
  if (memory_type == memory_type_device || home.managed) return home;
  if (memory_type != memory_type_unknown || !is_capturing(stream)) home.refuse_host_memory();
  return Home::in_graph(tensor);
}

bool Contexts::is_capturing(void* stream) const {
  int status = capture_status_none;
  return api_.cuStreamIsCapturing != nullptr &&
         api_.cuStreamIsCapturing(stream, &status) == success && status != capture_status_none;
}

Handle Contexts::context_of(void* stream) const {
  Handle context = nullptr;
  Result result = api_.cuStreamGetCtx(stream, &context);
  // Some drivers of CUDA 12 answer so for a stream that a green context made itself.
  if (Handle green = nullptr;
      result == error_not_supported && api_.cuStreamGetGreenCtx != nullptr &&
      api_.cuStreamGetGreenCtx(stream, &green) == success && green != nullptr)
    result = api_.cuCtxFromGreenCtx(&context, green);
  api_.check(result, "cuStreamGetCtx");
  return context;
}

/// The count shapes only grids, so a driver that cannot tell it costs only speed.
int Contexts::count_multiprocessors(Handle context, const Device& device) const {
  if (api_.cuCtxGetDevResource == nullptr) return device.multiprocessors;
  const RelaxedCapture relaxed(api_.cuThreadExchangeStreamCaptureMode);
  DeviceResource resource{};
  const Result result = api_.cuCtxGetDevResource(context, &resource, resource_multiprocessors);
  const int count = static_cast<int>(resource.multiprocessors);
  return result == success && count > 0 ? std::min(count, device.multiprocessors)
                                        : device.multiprocessors;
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

int Contexts::ordinal_of_current(Handle current) const {
  // With no context, compute-sanitizer would report the question as an error.
  int device = -1;
  return current != nullptr && api_.cuCtxGetDevice(&device) == success ? device : -1;
}

int Contexts::current_ordinal() const {
  Handle current = nullptr;
  return api_.cuCtxGetCurrent(&current) == success ? ordinal_of_current(current) : -1;
}

Context Contexts::enter(void* stream, std::span<const View* const> tensors) const {
  return enter(stream,
               Home::of(tensors, [&](const View& tensor) { return locate(tensor, stream); }));
}

Context Contexts::enter_device(void* stream, std::optional<int> ordinal) const {
  return enter(stream, Home::of(ordinal, devices_));
}

Context Contexts::enter(void* stream, const Home& home) const {
  Handle current = nullptr;
  api_.check(api_.cuCtxGetCurrent(&current), "cuCtxGetCurrent");

  Context context;
  Handle wanted = current;
  int device = ordinal_of_current(current);
  if (reinterpret_cast<std::uintptr_t>(stream) > last_default_stream) {
    wanted = context_of(stream);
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
    context.multiprocessors = multiprocessors_.get(
        {id, wanted}, [&] { return count_multiprocessors(wanted, *context.device); });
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
