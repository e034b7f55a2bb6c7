#include "spec/checks.hpp"

namespace attnjit {
namespace {

/// Then only the page table, which the host cannot read, says which pages hold K and which V.
bool are_pages_apart(const View& k, const View& v) {
  const std::int64_t page_bytes = k.strides[batch_axis] * element_bytes(k.dtype);
  const auto distance = static_cast<std::int64_t>(v.address() - k.address());
  return k.dtype == v.dtype && k.strides == v.strides && page_bytes > 0 && distance != 0 &&
         distance % page_bytes == 0;
}

View checked_per_head(std::string_view name, const attnjit_tensor& tensor, const Call& call) {
  const View view =
      View::checked(name, tensor, 4, "[batch, heads, queries, keys]").permuted({0, 2, 1, 3});
  require_broadcast(view, batch_axis, call.batch.size, "the batch size, or 1");
  require_broadcast(view, head_axis, call.heads(), "the number of heads, or 1");
  return view;
}

/// Where lengths are on the device, a tensor may be larger than they are.
void require_cover(const View& view, Axis axis, int extent, const Call& call,
                   std::string_view meaning) {
  if (call.spec.layout == Layout::dense || view.shape[axis] < extent)
    require_extent(view, axis, extent, meaning);
}

}  // namespace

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

void require_float(const View& view) {
  if (!is_float(view.dtype))
    refuse(fmt::format("{}.dtype", view.name), dtype_name(view.dtype), "use fp16, bf16 or fp32");
}

void require_real(const View& view) {
  if (is_float(view.dtype) || is_quantised(view.dtype)) return;
  refuse(fmt::format("{}.dtype", view.name), dtype_name(view.dtype),
         "use fp16, bf16, fp32, fp8_e4m3, fp8_e5m2 or int8");
}

void require_rows_of(const View& view, const View& like) {
  for (const Axis axis : {batch_axis, row_axis, head_axis}) {
    if (view.shape[axis] != like.shape[axis])
      require_extent(view, axis, like.shape[axis], fmt::format("as in {}", like.name));
  }
}

void require_broadcast(const View& view, Axis axis, int extent, std::string_view meaning) {
  if (view.shape[axis] != 1) require_extent(view, axis, extent, meaning);
}

void require_with(std::string_view name, const attnjit_tensor& tensor, const View& other,
                  std::string_view other_name) {
  if (is_given(tensor) && !other.given())
    refuse(other_name, "missing", fmt::format("pass it with {}", name));
}

void require_writable(const View& view) {
  if (!may_overlap_itself(view)) return;
  refuse(fmt::format("{}.strides", view.name), "such that elements share an address",
         "pass an output that is not broadcast or self-overlapping");
}

View checked_vector(std::string_view name, const attnjit_tensor& tensor, std::optional<DType> dtype,
                    std::optional<int> length, std::string_view meaning) {
  const View view = View::checked(name, tensor, 1, "one dimension");
  if (dtype) {
    require_dtype(view, *dtype, "which is what the kernels read");
  } else {
    require_float(view);
  }
  if (length) require_extent(view, 0, *length, meaning);
  if (view.shape[0] > 1 && view.strides[0] != 1)
    refuse(view.field("strides", 0), view.strides[0], "pass a contiguous tensor");
  return view;
}

View checked_workspace(void* data, std::size_t bytes) {
  if (bytes == 0 && data == nullptr) return {};
  if (data == nullptr) refuse("workspace", "null", "pass device memory, or a size of 0");
  if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0)
    refuse("workspace", data, "align it to 16 bytes");
  if (bytes == 0 || bytes > std::size_t{1} << 48)
    refuse("workspace_bytes", bytes, "pass the size of the workspace");
  return {.name = "workspace", .data = data, .end_byte = static_cast<std::int64_t>(bytes)};
}

void check_memory(const ViewList& tensors, const ViewList& outputs, const View* k_pool,
                  const View* v_pool) {
  const bool pools_are_one = k_pool != nullptr && are_pages_apart(*k_pool, *v_pool);
  const auto is_pool = [&](const View* view) { return view == k_pool || view == v_pool; };
  for (const View* view : tensors.all()) {
    if (view->data == nullptr)
      refuse(fmt::format("{}.data", view->name), "null", "pass a pointer to device memory");
    if (view->address() % element_bytes(view->dtype) != 0) {
      refuse(fmt::format("{}.data", view->name), view->data,
             fmt::format("align it to its {}-byte elements", element_bytes(view->dtype)));
    }
  }
  for (const View* written : outputs.all()) {
    if (written->empty()) continue;
    for (const View* other : tensors.all()) {
      if (other == written || other->empty() || !may_overlap(*written, *other)) continue;
      if (pools_are_one && is_pool(written) && is_pool(other)) continue;
      refuse(fmt::format("{}.data", written->name),
             fmt::format("{}, which overlaps {}", written->data, other->name),
             "give each output memory of its own");
    }
  }
}

View checked_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged) {
  if (!ragged)
    return View::checked(name, tensor, 4, "[batch, length, heads, dim], or its cu_seqlens");
  return View::checked(name, tensor, 3, "[total, heads, dim], as the batch is ragged")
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

View checked_token_values(std::string_view name, const attnjit_tensor& tensor, const View& rows,
                          bool ragged) {
  if (!is_given(tensor)) return {};
  const View values = ragged ? View::checked(name, tensor, 1, "[total]").permuted({1, 0, 2, 3})
                             : View::checked(name, tensor, 2, "[batch, length]");
  if (values.dtype != DType::int64) require_dtype(values, DType::int32, "or int64");
  require_broadcast(values, batch_axis, rows.shape[batch_axis], "the batch size, or 1");
  require_extent(values, row_axis, rows.shape[row_axis], "the number of tokens");
  return values;
}

View checked_per_score(std::string_view name, const attnjit_tensor& tensor, const Call& call) {
  const View view = checked_per_head(name, tensor, call);
  if (view.shape[row_axis] != 1)
    require_cover(view, row_axis, call.batch.max_q, call, "the most queries of a sequence, or 1");
  if (view.shape[column_axis] != 1)
    require_cover(view, column_axis, call.batch.max_k, call, "the most keys of a sequence, or 1");
  return view;
}

View checked_per_cell(std::string_view name, const attnjit_tensor& tensor, const Call& call,
                      int queries, int keys) {
  const View view = checked_per_head(name, tensor, call);
  require_cover(view, row_axis, (call.batch.max_q + (queries - 1)) / queries, call,
                "the cells that cover the most queries of a sequence");
  require_cover(view, column_axis, (call.batch.max_k + (keys - 1)) / keys, call,
                "the cells that cover the most keys of a sequence");
  return view;
}

}  // namespace attnjit
