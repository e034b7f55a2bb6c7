#include "spec/view.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include <fmt/ranges.h>

#include "spec/dtype.hpp"

namespace attnjit {
namespace {

/// Far beyond any GPU's memory, and small enough that sums of such sizes cannot overflow.
constexpr std::int64_t max_bytes = std::int64_t{1} << 56;

DType checked_dtype(std::string_view name, std::int32_t code) {
  if (code == ATTNJIT_DTYPE_NONE) refuse(name, "missing", "pass a tensor with a dtype and a shape");
  if (!dtype_names.has_code(code) && !integer_names.has_code(code))
    refuse(fmt::format("{}.dtype", name), code, "use one of the dtypes in attnjit.h");
  return static_cast<DType>(code);
}

bool product_fits(std::int64_t a, std::int64_t b, std::int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product > -max_bytes && product < max_bytes;
}

void measure(View& view, const attnjit_tensor& tensor) {
  const int element = element_bytes(view.dtype);
  std::int64_t dense_bytes = element;
  for (const int extent : view.shape) {
    if (!product_fits(dense_bytes, extent, dense_bytes)) {
      refuse(fmt::format("{}.shape", view.name),
             fmt::format("[{}]", fmt::join(tensor.shape, tensor.shape + tensor.rank, ", ")),
             "its size overflows; pass the tensor's true shape");
    }
  }
  view.end_byte = element;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    view.strides[axis] = tensor.strides[axis];
    std::int64_t reach = 0;
    if (!product_fits(view.strides[axis], std::int64_t{element} * (view.shape[axis] - 1), reach)) {
      refuse(fmt::format("{}.strides[{}]", view.name, axis), view.strides[axis],
             "its addresses overflow; pass the true stride, in elements");
    }
    (reach < 0 ? view.first_byte : view.end_byte) += reach;
  }
}

/// The bytes that a view occupies in each period, counted from its lowest address; or nothing if
/// its longer strides are not whole periods.
std::optional<std::int64_t> bytes_per_period(const View& view, std::int64_t period) {
  const int element = element_bytes(view.dtype);
  std::int64_t bytes = element;
  for (int axis = 0; axis < View::max_rank; ++axis) {
    const std::int64_t stride = std::abs(view.strides[axis]) * element;
    if (stride < period) {
      bytes += stride * (view.shape[axis] - 1);
    } else if (stride % period != 0) {
      return std::nullopt;
    }
  }
  return bytes;
}

}  // namespace

View View::checked(std::string_view name, const attnjit_tensor& tensor, int rank,
                   std::string_view axes) {
  View view{name, tensor.data, checked_dtype(name, tensor.dtype), {1, 1, 1, 1}};
  if (tensor.rank != rank) {
    refuse(fmt::format("{}.rank", name), tensor.rank, fmt::format("pass a tensor of {}", axes));
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (tensor.shape[axis] < 0 || tensor.shape[axis] > max_extent) {
      refuse(fmt::format("{}.shape[{}]", name, axis), tensor.shape[axis],
             fmt::format("use a size from 0 to {}", max_extent));
    }
    view.shape[axis] = static_cast<int>(tensor.shape[axis]);
  }
  if (std::ranges::find(view.shape, 0) == view.shape.end()) measure(view, tensor);
  return view;
}

View View::permuted(const std::array<int, max_rank>& order) const {
  View view = *this;
  for (int axis = 0; axis < max_rank; ++axis) {
    view.shape[axis] = shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
    view.given_axes[axis] = given_axes[order[axis]];
  }
  return view;
}

std::string View::field(std::string_view part, int axis) const {
  return fmt::format("{}.{}[{}]", name, part, given_axes[axis]);
}

bool is_same_tensor(const View& a, const View& b) {
  return a.data == b.data && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

bool start_alike(const View& part, const View& whole) {
  const auto same_stride = [&](int axis) {
    return part.shape[axis] == 1 || part.strides[axis] == whole.strides[axis];
  };
  return part.data == whole.data && part.dtype == whole.dtype &&
         std::ranges::all_of(std::array{0, 1, 2, 3}, same_stride);
}

bool has_aligned_rows(const View& view) {
  constexpr int alignment = 16;
  const auto is_aligned = [&](std::int64_t stride) {
    return stride * element_bytes(view.dtype) % alignment == 0;
  };
  return view.empty() || (view.address() % alignment == 0 && view.strides.back() == 1 &&
                          std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned));
}

bool may_overlap_itself(const View& view) {
  if (view.empty()) return false;
  // Each axis must step over everything that the axes with smaller strides reach.
  for (int axis = 0; axis < View::max_rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::int64_t stride = std::abs(view.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < View::max_rank; ++other) {
      const std::int64_t inner = std::abs(view.strides[other]);
      if (other != axis && inner <= stride) reach += inner * (view.shape[other] - 1);
    }
    if (stride <= reach) return true;
  }
  return false;
}

bool may_overlap(const View& a, const View& b) {
  if (a.empty() || b.empty()) return false;
  const std::uintptr_t a_first = a.address() + a.first_byte;
  const std::uintptr_t b_first = b.address() + b.first_byte;
  if (a_first >= b.address() + b.end_byte || b_first >= a.address() + a.end_byte) return false;

  // Slices of one tensor repeat with one of its strides, and keep to their own part of that period.
  return std::ranges::none_of(a.strides, [&](std::int64_t stride) {
    const std::int64_t period = std::abs(stride) * element_bytes(a.dtype);
    if (period == 0) return false;
    const auto a_bytes = bytes_per_period(a, period);
    const auto b_bytes = bytes_per_period(b, period);
    const std::int64_t gap =
        (static_cast<std::int64_t>(b_first - a_first) % period + period) % period;
    return a_bytes && b_bytes && *a_bytes <= gap && gap + *b_bytes <= period;
  });
}

}  // namespace attnjit
