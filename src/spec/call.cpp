#include "spec/call.hpp"

#include <cmath>
#include <utility>

namespace attnjit {
namespace {

void require_extent(const View& view, int axis, const View& model, int model_axis,
                    std::string_view meaning) {
  if (view.shape[axis] == model.shape[model_axis]) return;
  refuse(fmt::format("{}.shape[{}]", view.name, axis), view.shape[axis],
         fmt::format("make it {}, the {} of {}", model.shape[model_axis], meaning, model.name));
}

void require_extent(const View& view, Axis axis, const View& model) {
  constexpr std::array meanings{"batch size", "length", "number of heads", "head dim"};
  require_extent(view, axis, model, axis, meanings[axis]);
}

void require_dtype(const View& view, DType dtype, std::string_view reason) {
  if (view.dtype == dtype) return;
  refuse(fmt::format("{}.dtype", view.name), dtype_names.of(view.dtype),
         fmt::format("make it {}, {}", dtype_names.of(dtype), reason));
}

void check_shapes(const Call& call) {
  for (const View* view : {&call.k, &call.v, &call.out}) {
    require_dtype(*view, call.q.dtype, "the dtype of q");
    require_extent(*view, batch_axis, call.q);
  }
  if (call.heads() == 0) refuse("q.shape[2]", 0, "pass at least one head");
  if (call.kv_heads() == 0 || call.heads() % call.kv_heads() != 0) {
    refuse("k.shape[2]", call.kv_heads(),
           fmt::format("use a number of KV heads that divides the {} heads of q", call.heads()));
  }
  require_extent(call.k, column_axis, call.q);
  require_extent(call.v, row_axis, call.k);
  require_extent(call.v, head_axis, call.k);
  require_extent(call.out, row_axis, call.q);
  require_extent(call.out, head_axis, call.q);
  require_extent(call.out, column_axis, call.v);
}

void check_writable(const View& view) {
  if (!may_overlap_itself(view)) return;
  refuse(fmt::format("{}.strides", view.name), "such that elements share an address",
         "pass an output that is not broadcast or self-overlapping");
}

View checked_lse(const attnjit_tensor& tensor, const View& q) {
  if (tensor.dtype == ATTNJIT_DTYPE_NONE && tensor.data == nullptr) return {.name = "lse"};
  View lse = View::checked("lse", tensor, 3, "[batch, heads, q_len]");
  require_dtype(lse, DType::fp32, "whatever the dtype of q");
  require_extent(lse, batch_axis, q);
  require_extent(lse, 1, q, head_axis, "number of heads");
  require_extent(lse, 2, q, row_axis, "length");
  std::swap(lse.shape[row_axis], lse.shape[head_axis]);
  std::swap(lse.strides[row_axis], lse.strides[head_axis]);
  check_writable(lse);
  return lse;
}

double checked_scale(const attnjit_forward_args& args, int head_dim) {
  if (args.has_scale == 0) {
    if (args.scale != 0) refuse("has_scale", 0, "set it to 1 for the scale to count");
    return 1 / std::sqrt(head_dim);
  }
  // The bound leaves room for the change to base 2.
  if (!(std::abs(args.scale) < 1e38F))
    refuse("scale", args.scale, "pass a finite scale below 1e38");
  return args.scale;
}

int checked_offset(std::int32_t alignment, const Call& call) {
  if (alignment != ATTNJIT_ALIGN_BOTTOM_RIGHT && alignment != ATTNJIT_ALIGN_TOP_LEFT) {
    refuse("mask_alignment", alignment, "use ATTNJIT_ALIGN_BOTTOM_RIGHT or ATTNJIT_ALIGN_TOP_LEFT");
  }
  return alignment == ATTNJIT_ALIGN_TOP_LEFT ? 0 : call.kv_len() - call.q_len();
}

}  // namespace

Call Call::checked(const attnjit_forward_args& args) {
  Call call;
  call.q = View::checked("q", args.q, 4, "[batch, q_len, heads, head_dim]");
  call.k = View::checked("k", args.k, 4, "[batch, kv_len, kv_heads, head_dim]");
  call.v = View::checked("v", args.v, 4, "[batch, kv_len, kv_heads, v_head_dim]");
  call.out = View::checked("out", args.out, 4, "[batch, q_len, heads, v_head_dim]");
  call.spec = {.dtype = call.q.dtype,
               .head_dim = checked_head_dim("q.shape[3]", call.q.shape[column_axis]),
               .v_head_dim = checked_head_dim("v.shape[3]", call.v.shape[column_axis]),
               .mask = args.causal != 0 ? MaskKind::causal : MaskKind::none};
  check_shapes(call);
  check_writable(call.out);
  call.lse = checked_lse(args.lse, call.q);
  call.scale = checked_scale(args, call.spec.head_dim);
  call.offset = checked_offset(args.mask_alignment, call);
  if (args.sm_margin < 0) refuse("sm_margin", args.sm_margin, "pass 0 or more");
  if (args.workspace == nullptr && args.workspace_bytes != 0) {
    refuse("workspace", "null", "pass device memory, or a size of 0");
  }
  call.sm_margin = args.sm_margin;
  call.refuse_simt = args.refuse_simt != 0;
  return call;
}

void Call::check_pointers() const {
  for (const View* view : tensors()) {
    if (view->empty()) continue;
    if (view->data == nullptr) {
      refuse(fmt::format("{}.data", view->name), "null", "pass a pointer to device memory");
    }
    if (view->address() % element_bytes(view->dtype) != 0) {
      refuse(fmt::format("{}.data", view->name), view->data,
             fmt::format("align it to its {}-byte elements", element_bytes(view->dtype)));
    }
  }
  for (const View* written : {&out, &lse}) {
    for (const View* other : tensors()) {
      if (other == written || !may_overlap(*written, *other)) continue;
      refuse(fmt::format("{}.data", written->name),
             fmt::format("{}, which overlaps {}", written->data, other->name),
             "give each output memory of its own");
    }
  }
}

}  // namespace attnjit
