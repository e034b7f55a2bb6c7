#include "spec/checks.hpp"

namespace attnjit {

void require_extent(const View& view, int axis, int extent, std::string_view meaning) {
  if (view.shape[axis] == extent) return;
  refuse(view.field("shape", axis), view.shape[axis],
         fmt::format("make it {}, {}", extent, meaning));
}

void require_dtype(const View& view, DType dtype, std::string_view meaning) {
  if (view.dtype == dtype) return;
  refuse(fmt::format("{}.dtype", view.name), dtype_name(view.dtype),
         fmt::format("make it {}, {}", dtype_name(dtype), meaning));
}

void require_at_least(std::string_view field, int value, int least) {
  if (value < least || value > View::max_extent)
    refuse(field, value, fmt::format("pass a number from {} to {}", least, View::max_extent));
}

void require_writable(const View& view) {
  if (!may_overlap_itself(view)) return;
  refuse(fmt::format("{}.strides", view.name), "such that elements share an address",
         "pass an output that is not broadcast or self-overlapping");
}

View checked_vector(std::string_view name, const attnjit_tensor& tensor, DType dtype,
                    std::optional<int> length, std::string_view meaning) {
  if (!is_given(tensor)) return {};
  const View view = View::checked(name, tensor, 1, "one dimension");
  require_dtype(view, dtype, "which is what the kernels read");
  if (length) require_extent(view, 0, *length, meaning);
  if (view.shape[0] > 1 && view.strides[0] != 1)
    refuse(view.field("strides", 0), view.strides[0], "pass a contiguous tensor");
  return view;
}

void check_memory(std::span<const View* const> tensors, std::span<const View* const> outputs) {
  for (const View* view : tensors) {
    if (view->empty()) continue;
    if (view->data == nullptr)
      refuse(fmt::format("{}.data", view->name), "null", "pass a pointer to device memory");
    if (view->address() % element_bytes(view->dtype) != 0) {
      refuse(fmt::format("{}.data", view->name), view->data,
             fmt::format("align it to its {}-byte elements", element_bytes(view->dtype)));
    }
  }
  for (const View* written : outputs) {
    for (const View* other : tensors) {
      if (other == written || !may_overlap(*written, *other)) continue;
      refuse(fmt::format("{}.data", written->name),
             fmt::format("{}, which overlaps {}", written->data, other->name),
             "give each output memory of its own");
    }
  }
}

View checked_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged) {
  if (!ragged)
    return View::checked(name, tensor, 4, "[batch, length, heads, dim], or its cu_seqlens");
  return View::checked(name, tensor, 3, "[total, heads, dim], as its cu_seqlens are given")
      .permuted({3, 0, 1, 2});
}

View checked_lse(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                 bool ragged) {
  if (!is_given(tensor)) return {};
  const View lse =
      ragged ? View::checked(name, tensor, 2, "[heads, total]").permuted({2, 1, 0, 3})
             : View::checked(name, tensor, 3, "[batch, heads, length]").permuted({0, 2, 1, 3});
  require_dtype(lse, DType::fp32, "whatever the dtype of the output");
  require_extent(lse, batch_axis, rows.shape[batch_axis], "the batch size");
  require_extent(lse, head_axis, rows.shape[head_axis], "the number of query heads");
  require_extent(lse, row_axis, rows.shape[row_axis], "the number of queries");
  return lse;
}

}  // namespace attnjit
