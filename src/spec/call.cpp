#include "spec/call.hpp"

#include "options/options.hpp"
#include "spec/checks.hpp"
#include "spec/quantize.hpp"
#include "spec/scaled_rows.hpp"

namespace attnjit {
namespace {

void check_shapes(const Call& call) {
  if (call.heads() == 0) refuse(call.q.field("shape", head_axis), 0, "pass at least one head");
  if (call.kv_heads() == 0 || call.heads() % call.kv_heads() != 0) {
    refuse(call.k.field("shape", head_axis), call.kv_heads(),
           fmt::format("use a number of KV heads that divides the {} heads of q", call.heads()));
  }
  if (!call.spec.has_scaled_rows()) {
    require_extent(
        call.k, column_axis, call.spec.head_dim,
        call.q_rope.given() ? "the columns of q and q_rope together" : "the head dim of q");
  }
  require_extent(call.out, column_axis, call.spec.v_head_dim, "the head dim of v");
  require_rows_of(call.out, call.q);
}

int head_dim_of(const View& view) {
  const int dim = view.shape[column_axis];
  return dim >= 1 && dim <= max_head_dim ? dim
                                         : checked_head_dim(view.field("shape", column_axis), dim);
}

void add_q_rope(const attnjit_forward_args& args, bool ragged, Call& call) {
  const View& rope = call.q_rope = checked_rows("q_rope", args.q_rope, ragged);
  require_dtype(rope, call.q.dtype, "the dtype of q");
  require_rows_of(rope, call.q);
  if (is_given(args.rotary_cos))
    fail(ErrorCode::unsupported, "rotary_cos", "given with q_rope",
         "rotate q_rope and the new keys beforehand, since the tables turn the first columns");
  call.spec.head_dim = checked_head_dim("the head dim of q and q_rope together",
                                        call.spec.head_dim + head_dim_of(rope));
}

/// A ragged Q is a batch of one, so its sequences are counted from their starts.
void count_sequences(const attnjit_forward_args& args, Call& call) {
  Batch& batch = call.batch;
  batch.size = call.q.shape[batch_axis];
  if (!is_given(args.cu_seqlens_q)) return;
  batch.q_starts = checked_vector("cu_seqlens_q", args.cu_seqlens_q, DType::int32, {}, "");
  if (batch.q_starts.empty())
    refuse("cu_seqlens_q.shape[0]", 0, "make it one more than the batch size");
  batch.size = batch.q_starts.shape[0] - 1;
}

View checked_dump(std::string_view name, const attnjit_tensor& tensor, const Call& call) {
  const View view =
      call.batch.q_starts.given()
          ? View::checked(name, tensor, 3, "[heads, total, keys]").permuted({3, 1, 0, 2})
          : View::checked(name, tensor, 4, "[batch, heads, queries, keys]").permuted({0, 2, 1, 3});
  require_dtype(view, DType::fp32, "whatever the dtype of q");
  require_rows_of(view, call.q);
  if (call.scores.given()) {
    require_extent(view, column_axis, call.scores.shape[column_axis], "as in scores");
  } else if (view.shape[column_axis] < call.batch.max_k) {
    require_extent(view, column_axis, call.batch.max_k,
                   "to cover the most keys of a sequence (max_k)");
  }
  require_writable(view);
  return view;
}

void add_cache(const View& rows, const View& scales, ViewList& list) {
  list.add(rows);
  if (lie_apart(scales)) list.add(scales);
}

void add_mod_inputs(const Call& call, ViewList& list) {
  for (const ModValue& value : call.mod_values) list.add(value.tensor);
}

}  // namespace

Call Call::checked(const attnjit_forward_args& args) {
  const bool listed = is_given(args.key_indices);
  const bool ragged_q = listed || is_given(args.cu_seqlens_q);
  const bool ragged_kv =
      listed ? args.k.rank == 3 : is_given(args.cu_seqlens_k) && !is_given(args.page_table);
  if (listed) check_listed_ranks(args);

  Call call;
  call.q = checked_rows("q", args.q, ragged_q);
  call.k = checked_rows("k", args.k, ragged_kv);
  call.v = checked_rows("v", args.v, ragged_kv);
  call.out = checked_rows("out", args.out, ragged_q);
  require_real(call.q);
  call.spec.dtype = call.q.dtype;
  call.spec.head_dim = head_dim_of(call.q);
  if (is_given(args.q_rope)) add_q_rope(args, ragged_q, call);
  call.spec.v_head_dim = head_dim_of(call.v);
  if (args.kv_format != nullptr || is_given(args.k_scales) || is_given(args.v_scales))
    check_scales(args, ragged_kv, call);
  call.spec.set_k_dtype(call.k.dtype);
  call.spec.set_v_dtype(call.v.dtype);
  call.spec.set_out_dtype(call.out.dtype);
  check_shapes(call);
  call.lse = checked_lse("lse", args.lse, call.q, ragged_q);
  count_sequences(args, call);
  read_options(args, call);
  if (!listed) check_batch(args, call);
  check_key_lists(args, call);
  check_mask(args, call);
  check_mods(args, call);
  check_shaped_masks(args, call);
  check_score(args, call);
  check_quantize(args, call);
  check_dtypes(call.spec, {"k.dtype", "v.dtype", "out.dtype", "bias.dtype", {}});
  check_training(call.spec, {"dropout_rate", {}, {}});
  check_descales(args, call);
  check_new_keys(args, call);
  if (is_given(args.scores)) call.scores = checked_dump("scores", args.scores, call);
  if (is_given(args.probabilities))
    call.probabilities = checked_dump("probabilities", args.probabilities, call);

  call.workspace = checked_workspace(args.workspace, args.workspace_bytes);
  require_writable(call.out);
  require_writable(call.lse);
  return call;
}

ViewList Call::tensors() const {
  ViewList list;
  add_tensors(*this, list);
  // A V that lies within K would seem to overlap it when K is written.
  if (!has_values_in_keys() || append.v.given()) add_cache(v, v_scales, list);
  for (const View* scales : {&k_scales, &lists.extra_k_scales, &lists.extra_v_scales}) {
    if (lie_apart(*scales)) list.add(*scales);
  }
  add_mod_inputs(*this, list);
  return list;
}

ViewList Call::checked_tensors() const {
  const ViewList all = tensors();
  ViewList outputs;
  add_outputs(*this, outputs);
  if (append.k.given()) add_cache(k, k_scales, outputs);
  if (append.v.given()) add_cache(v, v_scales, outputs);
  check_memory(all, outputs, batch.page_table.given() ? &k : nullptr, &v);
  return all;
}

ViewList Call::checked_mask_tensors() const {
  if (!mask.cells.given()) refuse("block_mask", "missing", "pass the tensor to fill");
  require_dtype(mask.cells, DType::uint8, "which has room for full cells");
  require_writable(mask.cells);
  std::int64_t cells = 1;
  for (const int extent : mask.cells.shape) cells *= extent;
  if (cells > View::max_extent)
    refuse("block_mask.shape", fmt::format("{} cells", cells),
           "use larger cells, at most 2^30 of them");
  ViewList tensors;
  add_mask_tensors(*this, tensors);
  add_mod_inputs(*this, tensors);
  ViewList outputs;
  outputs.add({&mask.cells, &fault});
  check_memory(tensors, outputs);
  return tensors;
}

}  // namespace attnjit
