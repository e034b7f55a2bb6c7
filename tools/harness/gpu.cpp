#include "harness/gpu.hpp"

#include "backend/driver.hpp"

namespace attnjit::harness {
namespace {

std::shared_ptr<void> make_event() {
  Handle event = nullptr;
  ATTNJIT_GPU(cuEventCreate, &event, 0);
  return {event, gpu().cuEventDestroy_v2};
}

}  // namespace

const GpuApi& gpu() {
  static const GpuApi api = [] {
    driver();
    GpuApi started;
    Handle context = nullptr;
    started.check(started.cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
    started.check(started.cuCtxSetCurrent(context), "cuCtxSetCurrent");
    return started;
  }();
  return api;
}

DeviceBuffer::DeviceBuffer(std::size_t bytes) : bytes_(bytes) {
  DevicePointer memory = 0;
  if (const Result result = gpu().cuMemAlloc_v2(&memory, bytes); result != cuda::success) {
    fail(ErrorCode::driver_failed, fmt::format("the result of allocating {} bytes", bytes),
         gpu().describe(result), "use smaller tensors, or free memory on the GPU");
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers
  memory_.reset(reinterpret_cast<char*>(memory), [memory](char*) { gpu().cuMemFree_v2(memory); });
  poison();
}

DevicePointer DeviceBuffer::address(std::size_t offset) const {
  return reinterpret_cast<DevicePointer>(data()) + offset;
}

void DeviceBuffer::poison() const {
  ATTNJIT_GPU(cuCtxSynchronize);
  ATTNJIT_GPU(cuMemsetD8_v2, address(0), 0xff, bytes_);
  ATTNJIT_GPU(cuCtxSynchronize);
}

void DeviceBuffer::write(std::size_t offset, const std::string& bytes) const {
  ATTNJIT_GPU(cuCtxSynchronize);
  ATTNJIT_GPU(cuMemcpyHtoD_v2, address(offset), bytes.data(), bytes.size());
  ATTNJIT_GPU(cuCtxSynchronize);
}

std::string DeviceBuffer::read(std::size_t offset, std::size_t bytes) const {
  std::string copy(bytes, '\0');
  ATTNJIT_GPU(cuCtxSynchronize);
  ATTNJIT_GPU(cuMemcpyDtoH_v2, copy.data(), address(offset), bytes);
  return copy;
}

Stream::Stream() {
  constexpr unsigned non_blocking = 1;
  Handle stream = nullptr;
  ATTNJIT_GPU(cuStreamCreate, &stream, non_blocking);
  stream_.reset(stream, gpu().cuStreamDestroy_v2);
}

double Stream::time(const std::function<void()>& work) const {
  const auto start = make_event();
  const auto end = make_event();
  ATTNJIT_GPU(cuEventRecord, start.get(), get());
  work();
  ATTNJIT_GPU(cuEventRecord, end.get(), get());
  ATTNJIT_GPU(cuCtxSynchronize);
  float milliseconds = 0;
  ATTNJIT_GPU(cuEventElapsedTime, &milliseconds, start.get(), end.get());
  return milliseconds / 1e3;
}

Graph::Graph(const Stream& stream, const std::function<void()>& work) {
  ATTNJIT_GPU(cuStreamBeginCapture_v2, stream.get(), cuda::capture_mode_global);
  Handle graph = nullptr;
  try {
    work();
  } catch (...) {
    if (gpu().cuStreamEndCapture(stream.get(), &graph) == cuda::success)
      gpu().cuGraphDestroy(graph);
    throw;
  }
  ATTNJIT_GPU(cuStreamEndCapture, stream.get(), &graph);
  const std::shared_ptr<void> captured(graph, gpu().cuGraphDestroy);
  Handle executable = nullptr;
  ATTNJIT_GPU(cuGraphInstantiateWithFlags, &executable, graph, 0);
  executable_.reset(executable, gpu().cuGraphExecDestroy);
}

void Graph::replay(const Stream& stream) const {
  ATTNJIT_GPU(cuGraphLaunch, executable_.get(), stream.get());
}

}  // namespace attnjit::harness
