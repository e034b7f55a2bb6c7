// Checks new keys and their rotation, inside a forward call or alone.
#include "spec/append_call.hpp"

#include "options/options.hpp"
#include "spec/checks.hpp"
#include "spec/scaled_rows.hpp"

namespace attnjit {
namespace {

View checked_new_rows(std::string_view name, const attnjit_tensor& tensor, bool ragged,
                      const View& cache, const View& scales, KvFormat format) {
  const View rows = checked_rows(name, tensor, ragged);
  if (scales.given()) {
    require_float(rows);
    if (lie_apart(scales)) require_writable(scales);
  } else if (!is_quantised(cache.dtype)) {
    require_dtype(rows, cache.dtype, "the dtype of the cache");
  } else if (!is_float(rows.dtype)) {
    require_dtype(rows, cache.dtype, "the dtype of the cache, or a float to be quantised");
  }
  require_extent(rows, head_axis, cache.shape[head_axis], "the heads of the cache");
  require_extent(rows, column_axis, columns_of(format, cache), "the head dim of the cache");
  require_writable(cache);
  return rows;
}

void require_rotatable(const View& rows, const RotaryTables& rotary) {
  if (!rotary.cos.given() || !is_quantised(rows.dtype)) return;
  refuse("rotary_cos", fmt::format("given, though {} is {}", rows.name, dtype_name(rows.dtype)),
         "pass floats, or rotate before quantising");
}

/// append_kv divides floats by the descale, and takes 8-bit rows as they are.
void check_cache_descale(DescaleView& descale, std::string_view name, const attnjit_tensor& tensor,
                         const View& rows, const View& cache, const View& scales) {
  if (rows.given() && is_float(rows.dtype)) {
    if (scales.given() && !is_given(tensor)) return;
    check_descale(descale, name, tensor, cache, std::nullopt, cache.shape[head_axis]);
  } else if (is_given(tensor) || descale.value != 0) {
    refuse(name, "given", "pass it only with floats to write into the cache");
  }
}

/// An engine pads its tokens to the size of a graph, but not their slots.
attnjit_append_args without_padding(attnjit_append_args args) {
  if (args.slots.rank != 1 || args.k.rank != 3) return args;
  for (attnjit_tensor* rows : {&args.k, &args.v, &args.q, &args.rotary_positions}) {
    if (rows->rank > 0 && args.slots.shape[0] >= 0)
      rows->shape[0] = std::min(rows->shape[0], args.slots.shape[0]);
  }
  return args;
}

View checked_table(std::string_view name, const attnjit_tensor& tensor) {
  const View table = View::checked(name, tensor, 2, "[positions, pairs]").permuted({2, 0, 3, 1});
  require_float(table);
  if (table.empty())
    refuse(fmt::format("{}.shape", name), "empty", "pass at least one position and pair");
  return table;
}

/// `Args` has the rotary fields of the C ABI.
template <class Args>
void check_tables(const Args& args, int head_dim, RotaryTables& rotary) {
  if (!is_given(args.rotary_cos) && !is_given(args.rotary_sin)) {
    if (rotary.interleaved) refuse("rotary_cos", "missing", "pass it with rotary_interleaved");
    return;
  }
  rotary.cos = checked_table("rotary_cos", args.rotary_cos);
  rotary.sin = checked_table("rotary_sin", args.rotary_sin);
  for (const Axis axis : {row_axis, column_axis})
    require_extent(rotary.sin, axis, rotary.cos.shape[axis], "as in rotary_cos");
  if (rotary.cos.shape[column_axis] > head_dim / 2) {
    refuse("rotary_cos.shape[1]", rotary.cos.shape[column_axis],
           fmt::format("pass one column for each pair, at most {}", head_dim / 2));
  }
}

void check_positions(const attnjit_forward_args& args, Call& call) {
  RotaryTables& rotary = call.append.rotary;
  const bool ragged = call.batch.q_starts.given();
  require_with("rotary_q_positions", args.rotary_q_positions, rotary.cos, "rotary_cos");
  require_with("rotary_k_positions", args.rotary_k_positions, rotary.cos, "rotary_cos");
  if (!rotary.cos.given()) return;
  const auto positions = [&](std::string_view name, const attnjit_tensor& tensor,
                             const View& rows) {
    return is_given(tensor)
               ? checked_token_values(name, tensor, rows, ragged)
               : checked_token_values("tree_positions", args.tree_positions, rows, ragged);
  };
  rotary.q_positions = positions("rotary_q_positions", args.rotary_q_positions, call.q);
  rotary.k_positions = positions("rotary_k_positions", args.rotary_k_positions, call.append.k);
  const bool by_keys = RotaryTables::counts_keys(rotary.q_positions) ||
                       RotaryTables::counts_keys(rotary.k_positions);
  if (by_keys && rotary.cos.shape[row_axis] < call.batch.max_k)
    require_extent(rotary.cos, row_axis, call.batch.max_k,
                   "or more, to cover the most keys of a sequence (max_k)");
}

}  // namespace

void check_new_keys(const attnjit_forward_args& args, Call& call) {
  Appending& append = call.append;
  const bool ragged = call.batch.q_starts.given();
  const KvFormat format = call.spec.kv_format;
  check_tables(args, call.spec.head_dim, append.rotary);
  if (is_given(args.k_new)) {
    append.k = checked_new_rows("k_new", args.k_new, ragged, call.k, call.k_scales, format);
    append.one_for_each_query = ragged || call.batch.q_lengths.given();
    require_extent(append.k, batch_axis, call.q.shape[batch_axis], "the batch size");
    if (append.one_for_each_query) {
      require_extent(append.k, row_axis, call.q.shape[row_axis],
                     "one for each query, whose lengths are on the device");
    } else if (append.k.shape[row_axis] > call.batch.kv_capacity) {
      refuse("k_new.shape[1]", append.k.shape[row_axis],
             fmt::format("pass no more than the {} keys that a sequence can hold",
                         call.batch.kv_capacity));
    }
    if (is_given(args.v_new) && call.has_values_in_keys() &&
        (call.k.data != nullptr || call.spec.row_format().is_mla()))
      refuse("v_new", "given", "leave it out, since v is the first columns of k");
    if (is_given(args.v_new) || !call.has_values_in_keys()) {
      append.v = checked_new_rows("v_new", args.v_new, ragged, call.v, call.v_scales, format);
      require_rows_of(append.v, append.k);
    }
  }
  require_with("v_new", args.v_new, append.k, "k_new");
  require_with("rotary_cos", args.rotary_cos, append.k, "k_new");
  for (const View* rows : {&call.q, &append.k}) require_rotatable(*rows, append.rotary);
  if (append.k.given() && append.k.dtype != call.k.dtype && args.k_descale.rank == 3) {
    refuse("k_new.dtype", dtype_name(append.k.dtype),
           "quantise it first, since k_descale has blocks");
  }
  check_positions(args, call);
}

AppendCall AppendCall::checked(const attnjit_append_args& padded) {
  const attnjit_append_args args = without_padding(padded);
  constexpr std::string_view pool_axes = "[pages, page, kv_heads, dim]";
  const bool flat = args.k.rank != 4;
  AppendCall call;
  read_options(args, call);
  Appending& tokens = call.tokens;
  call.k_cache = View::checked("k_cache", args.k_cache, 4, pool_axes);
  const KvFormat format = call.spec.kv_format = checked_kv_format(args.kv_format);
  call.k_scales = check_stored_rows(format, call.k_cache, "k_scales", args.k_scales, false);
  require_real(call.k_cache);
  if (call.k_scales.given()) call.spec.set_k_dtype(call.k_cache.dtype);
  tokens.k = checked_new_rows("k", args.k, flat, call.k_cache, call.k_scales, format);
  if (is_given(args.v) || is_given(args.v_cache) || is_given(args.v_scales)) {
    if (call.spec.row_format().is_mla())
      refuse("v, v_cache or v_scales", "given", "leave them out, since MLA's rows hold v too");
    call.v_cache = View::checked("v_cache", args.v_cache, 4, pool_axes);
    call.v_scales = check_stored_rows(format, call.v_cache, "v_scales", args.v_scales, false);
    require_real(call.v_cache);
    if (call.v_scales.given()) require_dtype(call.v_cache, call.k_cache.dtype, "as in k_cache");
    require_rows_of(call.v_cache, call.k_cache);
    tokens.v = checked_new_rows("v", args.v, flat, call.v_cache, call.v_scales, format);
    require_rows_of(tokens.v, tokens.k);
  }
  check_cache_descale(call.descales.k, "k_descale", args.k_descale, tokens.k, call.k_cache,
                      call.k_scales);
  check_cache_descale(call.descales.v, "v_descale", args.v_descale, tokens.v, call.v_cache,
                      call.v_scales);
  call.slots = checked_token_values("slots", args.slots, tokens.k, flat);
  if (!call.slots.given()) refuse("slots", "missing", "pass one for each token");
  require_extent(call.slots, batch_axis, tokens.k.shape[batch_axis], "the batch size");

  RotaryTables& rotary = tokens.rotary;
  check_tables(args, tokens.k.shape[column_axis], rotary);
  require_rotatable(tokens.k, rotary);
  rotary.q_positions = rotary.k_positions =
      checked_token_values("rotary_positions", args.rotary_positions, tokens.k, flat);
  require_with("rotary_cos", args.rotary_cos, rotary.k_positions, "rotary_positions");
  require_with("rotary_positions", args.rotary_positions, rotary.cos, "rotary_cos");
  require_with("q", args.q, rotary.cos, "rotary_cos");
  if (is_given(args.q)) {
    call.q = checked_rows("q", args.q, flat);
    require_dtype(call.q, tokens.k.dtype, "the dtype of k");
    for (const Axis axis : {batch_axis, row_axis, column_axis})
      require_extent(call.q, axis, tokens.k.shape[axis], "as in k");
    require_writable(call.q);
  }
  return call;
}

ViewList AppendCall::checked_tensors() const {
  ViewList tensors;
  add_tensors(*this, tensors);
  ViewList outputs;
  add_outputs(*this, outputs);
  for (const View* scales : {&k_scales, &v_scales}) {
    if (!lie_apart(*scales)) continue;
    tensors.add(*scales);
    outputs.add(*scales);
  }
  check_memory(tensors, outputs, &k_cache, &v_cache);
  return tensors;
}

}  // namespace attnjit
