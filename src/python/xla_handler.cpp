// What XLA calls to run attention. jax/_ffi.py is the other half of this file: it fills the C ABI's
// structs while JAX traces, and hands them over as attributes with no address in them. Those
// structs only grow, so a compiled program stays good in another process, and with a later release.
#include <algorithm>
#include <cstring>
#include <span>

#include "python/process_runtime.hpp"
#include "python/xla.hpp"
#include "runtime/c_api.hpp"
#include "support/error.hpp"

namespace attnjit::python {
namespace {

/// It is empty if the call has none of this name.
template <class Element>
std::span<const Element> attribute(const xla::CallFrame& frame, std::string_view name) {
  const xla::Attributes& all = frame.attributes;
  for (std::int64_t i = 0; i < all.count; ++i) {
    if (std::string_view(all.names[i]->text, all.names[i]->length) != name) continue;
    if (all.types[i] != xla::array_attribute) break;
    const auto& array = *static_cast<const xla::Array*>(all.items[i]);
    return {static_cast<const Element*>(array.data), array.count};
  }
  return {};
}

/// `places` has an offset for each argument and then each result, or -1 if it is not this struct's.
template <class Args>
Args with_addresses(const xla::CallFrame& frame, std::string_view name, std::string_view places) {
  const auto bytes = attribute<std::byte>(frame, name);
  const auto offsets = attribute<std::int64_t>(frame, places);
  const auto fits = [&](std::int64_t offset) {
    return offset + std::int64_t{sizeof(void*)} <= std::ssize(bytes);
  };
  if (bytes.size() > sizeof(Args) || !std::ranges::all_of(offsets, fits) ||
      std::ssize(offsets) != frame.arguments.count + frame.results.count) {
    refuse("the compiled program", "of another release of attnjit", "trace it again");
  }
  Args args{};
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&args));
  args.size = sizeof(Args);
  auto offset = offsets.begin();
  for (const xla::Buffers* buffers : {&frame.arguments, &frame.results}) {
    for (const xla::Buffer* buffer : std::span(buffers->items, buffers->count)) {
      if (const std::int64_t at = *offset++; at >= 0)
        std::memcpy(reinterpret_cast<std::byte*>(&args) + at,
                    static_cast<const void*>(&buffer->data), sizeof(void*));
    }
  }
  return args;
}

attnjit_status run_frame(const xla::CallFrame& frame, void* stream) {
  attnjit_runtime* runtime = nullptr;
  if (const attnjit_status status = attnjit_python_runtime(&runtime)) return status;
  attnjit_status launched = ATTNJIT_OK;
  const attnjit_status read = guarded([&] {
    const auto forward = with_addresses<attnjit_forward_args>(frame, "forward", "forward_places");
    if (attribute<std::byte>(frame, "backward").empty()) {
      launched = attnjit_forward(runtime, &forward, stream);
    } else {
      auto backward = with_addresses<attnjit_backward_args>(frame, "backward", "backward_places");
      backward.forward = &forward;
      launched = attnjit_backward(runtime, &backward, stream);
    }
  });
  return read != ATTNJIT_OK ? read : launched;
}

}  // namespace

extern "C" {

/// It returns an XLA error, or null. It runs on XLA's threads, without the GIL.
ATTNJIT_API void* attnjit_python_xla_handler(xla::CallFrame* frame) {
  if (frame->extension != nullptr && frame->extension->type == xla::metadata_extension) {
    xla::Metadata& metadata =
        *reinterpret_cast<xla::MetadataExtension*>(frame->extension)->metadata;
    metadata.version = {sizeof(xla::Version), nullptr, xla::api_major, xla::api_minor};
    metadata.traits = 0;
    return nullptr;
  }
  xla::StreamArgs stream{sizeof(stream), nullptr, frame->context, nullptr};
  if (void* error = frame->api->get_stream(&stream)) return error;
  const attnjit_status status = run_frame(*frame, stream.stream);
  if (status == ATTNJIT_OK) return nullptr;
  xla::ErrorArgs error{
      sizeof(error), nullptr, attnjit_last_error()->message,
      status == ATTNJIT_INVALID_ARGUMENT ? xla::invalid_argument : xla::internal_error};
  return frame->api->create_error(&error);
}

}  // extern "C"
}  // namespace attnjit::python
