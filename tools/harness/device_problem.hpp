// A problem's tensors on the GPU.
#pragma once

#include "harness/gpu.hpp"
#include "harness/reference.hpp"

namespace attnjit::harness {

/// Where an array's elements lie in its buffer, counted in elements.
struct Placement {
  Shape strides;  ///< Contiguous if empty.
  std::int64_t offset = 0;
};

/// Whatever is not an element, before, between and after them, holds NaN.
class DeviceArray {
 public:
  DeviceArray(DType dtype, const Shape& shape, const Placement& placement = {});
  explicit DeviceArray(const Array& array, const Placement& placement = {});

  const Tensor& tensor() const { return tensor_; }
  void poison() const { buffer_.poison(); }

  /// Throws if anything but the elements was written.
  Array download() const;

 private:
  /// Calls visit(index in the array, offset in the buffer) for each element.
  template <class Visit>
  void for_each_element(Visit visit) const;

  Tensor tensor_;
  DeviceBuffer buffer_;
};

struct Placements {
  Placement q, k, v, out, lse;
};

struct DeviceProblem {
  DeviceArray q, k, v, out, lse;
  ForwardArgs args;

  explicit DeviceProblem(const Problem& problem, const Placements& placements = {});

  Answer answer() const { return {out.download(), lse.download()}; }
};

}  // namespace attnjit::harness
