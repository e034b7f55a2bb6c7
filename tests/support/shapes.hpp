#pragma once

#include "harness/reference.hpp"
#include "spec/call.hpp"

namespace attnjit::test {

using harness::Sizes;

/// Contiguous tensors a gigabyte apart from `base`, or with no memory at all.
inline ForwardArgs args_for(const Sizes& sizes, DType dtype = DType::bf16,
                            const char* base = nullptr) {
  const auto at = [&](std::size_t slot) { return base == nullptr ? base : base + (slot << 30); };
  return {.q = {at(0), dtype, sizes.q()},
          .k = {at(1), dtype, sizes.k()},
          .v = {at(2), dtype, sizes.v()},
          .out = {at(3), dtype, sizes.out()},
          .lse = {at(4), DType::fp32, sizes.lse()}};
}

inline Call call_of(const ForwardArgs& args) { return Call::checked(args.to_c()); }

/// The same tensor at another address.
inline Tensor moved(const Tensor& tensor, const void* data) {
  return {data, tensor.dtype(), tensor.shape(), tensor.strides()};
}

}  // namespace attnjit::test
