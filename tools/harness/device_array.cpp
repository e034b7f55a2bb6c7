#include "harness/device_array.hpp"

#include <algorithm>

#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit::harness {
namespace {

constexpr std::int64_t guard_bytes = 1024;
constexpr char poison_byte = '\xff';

View measure(const Tensor& tensor) {
  return View::checked("the array", tensor.to_c(), tensor.to_c().rank, "");
}

std::size_t buffer_bytes(const Tensor& tensor, const Placement& placement) {
  const View view = measure(tensor);
  return 2 * guard_bytes + placement.offset * element_bytes(view.dtype) + view.end_byte -
         view.first_byte;
}

}  // namespace

Shape Placement::strides(const Shape& shape) const {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::int64_t gap = padding; const int axis : {order[3], order[2], order[1], order[0]}) {
    if (axis >= std::ssize(shape)) continue;
    strides[axis] = step * stride;
    stride = stride * shape[axis] + std::exchange(gap, 0);
  }
  return strides;
}

DeviceArray::DeviceArray(DType dtype, const Shape& shape, const Placement& placement)
    : tensor_(nullptr, dtype, shape, placement.strides(shape)),
      buffer_(buffer_bytes(tensor_, placement)) {
  const std::int64_t origin =
      guard_bytes + placement.offset * element_bytes(dtype) - measure(tensor_).first_byte;
  tensor_ = Tensor(buffer_.data() + origin, dtype, shape, placement.strides(shape));
}

template <class Visit>
void DeviceArray::for_each_element(Visit visit) const {
  const View view = measure(tensor_);
  const std::int64_t origin = static_cast<char*>(view.data) - buffer_.data();
  const auto& [shape, strides] = std::tie(view.shape, view.strides);
  std::size_t index = 0;
  for (int a = 0; a < shape[0]; ++a) {
    for (int b = 0; b < shape[1]; ++b) {
      for (int c = 0; c < shape[2]; ++c) {
        const std::int64_t row = a * strides[0] + b * strides[1] + c * strides[2];
        for (int d = 0; d < shape[3]; ++d)
          visit(index++, origin + (row + d * strides[3]) * element_bytes(view.dtype));
      }
    }
  }
}

DeviceArray::DeviceArray(const Array& array, const Placement& placement)
    : DeviceArray(array.dtype, array.shape, placement) {
  upload(array);
}

void DeviceArray::upload(const Array& array) const {
  std::string bytes(buffer_.size(), poison_byte);
  for_each_element([&](std::size_t index, std::int64_t offset) {
    store(array.dtype, array.values[index], &bytes[offset]);
  });
  buffer_.write(0, bytes);
}

Array DeviceArray::download() const {
  Array array =
      Array::filled(tensor_.dtype(), Shape(tensor_.shape().begin(), tensor_.shape().end()), 0);
  std::string bytes = buffer_.read(0, buffer_.size());
  for_each_element([&](std::size_t index, std::int64_t offset) {
    array.values[index] = load(array.dtype, &bytes[offset]);
    std::fill_n(&bytes[offset], element_bytes(array.dtype), poison_byte);
  });
  if (const std::size_t stray = bytes.find_first_not_of(poison_byte); stray != std::string::npos) {
    fail(ErrorCode::internal_error, fmt::format("byte {} of an output's buffer", stray),
         "written, though no element lies there", "report this as a bug");
  }
  return array;
}

}  // namespace attnjit::harness
