#include "spec/call.hpp"

#include "spec/checks.hpp"

namespace attnjit {
namespace {

void check_shapes(const Call& call) {
  if (call.q.dtype == DType::int32) refuse("q.dtype", "int32", "use fp16, bf16 or fp32");
  for (const View* view : {&call.k, &call.v, &call.out})
    require_dtype(*view, call.q.dtype, "the dtype of q");
  if (call.heads() == 0) refuse(call.q.field("shape", head_axis), 0, "pass at least one head");
  if (call.kv_heads() == 0 || call.heads() % call.kv_heads() != 0) {
    refuse(call.k.field("shape", head_axis), call.kv_heads(),
           fmt::format("use a number of KV heads that divides the {} heads of q", call.heads()));
  }
  require_extent(call.k, column_axis, call.spec.head_dim, "the head dim of q");
  require_extent(call.out, column_axis, call.spec.v_head_dim, "the head dim of v");
  for (const Axis axis : {batch_axis, row_axis, head_axis})
    require_extent(call.out, axis, call.q.shape[axis], "as in q");
}

int head_dim_of(const View& view) {
  const int dim = view.shape[column_axis];
  return dim >= 1 && dim <= max_head_dim ? dim
                                         : checked_head_dim(view.field("shape", column_axis), dim);
}

View checked_workspace(const attnjit_forward_args& args) {
  if (args.workspace_bytes == 0 && args.workspace == nullptr) return {};
  if (args.workspace == nullptr) refuse("workspace", "null", "pass device memory, or a size of 0");
  if (reinterpret_cast<std::uintptr_t>(args.workspace) % 16 != 0)
    refuse("workspace", args.workspace, "align it to 16 bytes");
  if (args.workspace_bytes == 0 || args.workspace_bytes > std::size_t{1} << 48) {
    refuse("workspace_bytes", args.workspace_bytes, "pass the size of the workspace");
  }
  return {.name = "workspace",
          .data = args.workspace,
          .end_byte = static_cast<std::int64_t>(args.workspace_bytes)};
}

}  // namespace

Call Call::checked(const attnjit_forward_args& args) {
  const bool ragged_q = is_given(args.cu_seqlens_q);
  const bool ragged_kv = is_given(args.cu_seqlens_k) && !is_given(args.page_table);

  Call call;
  call.q = checked_rows("q", args.q, ragged_q);
  call.k = checked_rows("k", args.k, ragged_kv);
  call.v = checked_rows("v", args.v, ragged_kv);
  call.out = checked_rows("out", args.out, ragged_q);
  call.spec = {
      .dtype = call.q.dtype, .head_dim = head_dim_of(call.q), .v_head_dim = head_dim_of(call.v)};
  check_shapes(call);
  call.batch = checked_batch(args, call);
  call.mask = checked_mask(args, call);
  call.score = checked_score(args, call);

  call.lse = checked_lse("lse", args.lse, call.q, ragged_q);
  call.fault = checked_vector("fault", args.fault, DType::int32, 1, "one word");
  call.workspace = checked_workspace(args);
  require_writable(call.out);
  require_writable(call.lse);
  require_at_least("sm_margin", args.sm_margin, 0);
  call.sm_margin = args.sm_margin;
  call.refuse_simt = args.refuse_simt != 0;
  call.batch_invariant = args.batch_invariant != 0;
  return call;
}

void Call::check_pointers() const {
  check_memory(tensors(), std::array{&out, &lse, &fault, &workspace});
}

}  // namespace attnjit
