#include "backend/home.hpp"

namespace attnjit {

Home Home::of(std::optional<int> ordinal, std::span<const Device> devices) {
  const int device = ordinal.value_or(0);
  if (device < 0 || device >= std::ssize(devices))
    refuse("device", device, fmt::format("name a GPU from 0 to {}", devices.size() - 1));
  return {.device = device, .managed = !ordinal};
}

void Home::refuse_host_memory() const {
  refuse(fmt::format("{}.data", tensor->name),
         fmt::format("{}, which is not device memory", tensor->data), "copy the tensor to the GPU");
}

void Home::check_stream(int stream_device) const {
  if (stream_device == device || managed) return;
  refuse("stream", fmt::format("on GPU {}", stream_device),
         tensor == nullptr
             ? fmt::format("pass a stream of GPU {}, the device given", device)
             : fmt::format("pass a stream of GPU {}, where {} is", device, tensor->name));
}

void Home::join(const Home& other) {
  if (tensor == nullptr || (managed && !other.managed)) *this = other;
  if (!other.managed && other.device != device) {
    refuse(fmt::format("{}.data", other.tensor->name), fmt::format("on GPU {}", other.device),
           fmt::format("move it to GPU {}, where {} is", device, tensor->name));
  }
}

}  // namespace attnjit
