// Has the emulated driver take all memory for its GPU's, so that torch's CPU tensors reach kernels.
#include <cstdint>

#include "python/xla.hpp"
#include "stand_ins/contexts.hpp"

extern "C" [[gnu::visibility("default")]] void lend_host_memory() {
  stand_in::add_allocation(nullptr, SIZE_MAX, 0, nullptr);
}

/// XLA's CPU backend has no stream to give. This stands before the handler, and gives the default.
extern "C" {
[[gnu::visibility("default")]] void* (*xla_handler)(attnjit::xla::CallFrame* frame);

[[gnu::visibility("default")]] void* xla_handler_on_host(attnjit::xla::CallFrame* frame) {
  if (frame->api == nullptr) return xla_handler(frame);
  attnjit::xla::Api api = *frame->api;
  api.get_stream = [](attnjit::xla::StreamArgs* /*args*/) -> void* { return nullptr; };
  attnjit::xla::CallFrame own = *frame;
  own.api = &api;
  return xla_handler(&own);
}
}
