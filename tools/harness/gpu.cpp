#include "harness/gpu.hpp"

#include "backend/driver.hpp"

namespace attnjit::harness {
namespace {

std::shared_ptr<void> make_event() {
  Handle event = nullptr;
  ATTNJIT_GPU(create_event, &event, 0);
  return {event, gpu().destroy_event};
}

/// HIP needs no such step.
void use_primary_context(const DynamicLibrary& cuda) {
  Result (*retain)(Handle*, int) = nullptr;
  Result (*make_current)(Handle) = nullptr;
  cuda.bind(retain, "cuDevicePrimaryCtxRetain");
  cuda.bind(make_current, "cuCtxSetCurrent");
  Handle context = nullptr;
  GpuApi::check(retain(&context, 0), "cuDevicePrimaryCtxRetain");
  GpuApi::check(make_current(context), "cuCtxSetCurrent");
}

}  // namespace

void GpuApi::check(Result result, std::string_view call) {
  if (result == vendor::success) return;
  fail(ErrorCode::driver_failed, fmt::format("the result of {}", call), driver().describe(result),
       "check the stream, and whether earlier work on this GPU failed");
}

const GpuApi& gpu() {
  static const GpuApi api = [] {
    const DynamicLibrary& library = driver().library();
    const bool amd = driver().current_device().target.is_amd();
    GpuApi bound;
#define ATTNJIT_BIND_EITHER(name, cuda, hip, ...) library.bind(bound.name, amd ? #hip : #cuda);
    ATTNJIT_HARNESS_FUNCTIONS(ATTNJIT_BIND_EITHER)
    if (!amd) use_primary_context(library);
    return bound;
  }();
  return api;
}

DeviceBuffer::DeviceBuffer(std::size_t bytes) : bytes_(bytes) {
  void* memory = nullptr;
  if (const Result result = gpu().allocate(&memory, bytes); result != vendor::success) {
    fail(ErrorCode::driver_failed, fmt::format("the result of allocating {} bytes", bytes),
         driver().describe(result), "use smaller tensors, or free memory on the GPU");
  }
  memory_.reset(static_cast<char*>(memory), gpu().release);
  poison();
}

void DeviceBuffer::poison() const {
  ATTNJIT_GPU(synchronise);
  ATTNJIT_GPU(fill, data(), 0xff, bytes_);
  ATTNJIT_GPU(synchronise);
}

void DeviceBuffer::write(std::size_t offset, const std::string& bytes) const {
  ATTNJIT_GPU(synchronise);
  ATTNJIT_GPU(upload, data() + offset, bytes.data(), bytes.size());
  ATTNJIT_GPU(synchronise);
}

std::string DeviceBuffer::read(std::size_t offset, std::size_t bytes) const {
  std::string copy(bytes, '\0');
  ATTNJIT_GPU(synchronise);
  ATTNJIT_GPU(download, copy.data(), data() + offset, bytes);
  return copy;
}

Stream::Stream() {
  constexpr unsigned non_blocking = 1;
  Handle stream = nullptr;
  ATTNJIT_GPU(create_stream, &stream, non_blocking);
  stream_.reset(stream, gpu().destroy_stream);
}

double Stream::time(const std::function<void()>& work) const {
  const auto start = make_event();
  const auto end = make_event();
  ATTNJIT_GPU(record_event, start.get(), get());
  work();
  ATTNJIT_GPU(record_event, end.get(), get());
  ATTNJIT_GPU(synchronise);
  float milliseconds = 0;
  ATTNJIT_GPU(elapsed_time, &milliseconds, start.get(), end.get());
  return milliseconds / 1e3;
}

Graph::Graph(const Stream& stream, const std::function<void()>& work) {
  ATTNJIT_GPU(begin_capture, stream.get(), vendor::capture_mode_global);
  Handle graph = nullptr;
  try {
    work();
  } catch (...) {
    if (gpu().end_capture(stream.get(), &graph) == vendor::success) gpu().destroy_graph(graph);
    throw;
  }
  ATTNJIT_GPU(end_capture, stream.get(), &graph);
  const std::shared_ptr<void> captured(graph, gpu().destroy_graph);
  Handle executable = nullptr;
  ATTNJIT_GPU(instantiate, &executable, graph, 0);
  executable_.reset(executable, gpu().destroy_instance);
}

void Graph::replay(const Stream& stream) const {
  ATTNJIT_GPU(launch_graph, executable_.get(), stream.get());
}

}  // namespace attnjit::harness
