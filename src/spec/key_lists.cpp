// Checks a call of sparse attention, and makes each of its queries a sequence of its own.
#include "options/options.hpp"
#include "spec/checks.hpp"
#include "spec/scaled_rows.hpp"

namespace attnjit {
namespace {

/// The two lists together, and the gap between them, must stay within 32 bits.
constexpr std::int64_t max_listed_keys = View::max_extent / 4;

void require_rows_or_pool(std::string_view name, const attnjit_tensor& tensor) {
  if (is_given(tensor) && tensor.rank != 3 && tensor.rank != 4)
    refuse(fmt::format("{}.rank", name), tensor.rank,
           "pass [rows, kv_heads, dim], or a pool of [pages, page, kv_heads, dim]");
}

void require_rank(std::string_view name, const attnjit_tensor& tensor, int rank,
                  std::string_view remedy) {
  if (is_given(tensor) && tensor.rank != rank)
    refuse(fmt::format("{}.rank", name), tensor.rank, remedy);
}

void check_cache(const View& k, const View& v) {
  require_rows_of(v, k);
  if (std::int64_t{k.shape[batch_axis]} * k.shape[row_axis] > View::max_extent)
    refuse(k.field("shape", batch_axis), k.shape[batch_axis], "keep the pool within 2^30 slots");
}

void require_one_for_each_list(const View& view, const Call& call) {
  require_dtype(view, DType::int32, "which is what the kernels read");
  require_extent(view, batch_axis, call.batch.size, "the tokens of q");
  require_broadcast(view, head_axis, call.kv_heads(), "the number of KV heads, or 1");
}

View checked_indices(std::string_view name, const attnjit_tensor& tensor, int block_size,
                     const Call& call) {
  const View indices =
      View::checked(name, tensor, 3, "[tokens, kv_heads or 1, n]").permuted({0, 3, 1, 2});
  require_one_for_each_list(indices, call);
  const int width = indices.shape[column_axis];
  if (!indices.empty() && width > 1 && indices.strides[column_axis] != 1)
    refuse(indices.field("strides", column_axis), indices.strides[column_axis],
           "pass contiguous lists");
  if (std::int64_t{width} * block_size > max_listed_keys)
    refuse(indices.field("shape", column_axis), width, "keep a list within 2^28 keys");
  return indices;
}

View checked_counts(std::string_view name, const attnjit_tensor& tensor, const Call& call) {
  if (!is_given(tensor)) return {};
  const View counts =
      View::checked(name, tensor, tensor.rank == 1 ? 1 : 2, "[tokens] or [tokens, kv_heads]")
          .permuted({0, 2, 1, 3});
  require_one_for_each_list(counts, call);
  return counts;
}

void require_keys_like(const View& view, const View& like) {
  const std::string meaning = fmt::format("as in {}", like.name);
  require_dtype(view, like.dtype, meaning);
  for (const Axis axis : {head_axis, column_axis})
    require_extent(view, axis, like.shape[axis], meaning);
}

void check_extra_cache(const attnjit_forward_args& args, Call& call) {
  Listing& lists = call.lists;
  const bool is_flat = args.extra_k.rank == 3;
  require_rows_or_pool("extra_k", args.extra_k);
  lists.extra_k = checked_rows("extra_k", args.extra_k, is_flat);
  require_rank("extra_v", args.extra_v, args.extra_k.rank, "give it the axes of extra_k");
  lists.extra_v = checked_rows("extra_v", args.extra_v, is_flat);
  std::tie(lists.extra_k_scales, lists.extra_v_scales) = check_stored_cache(
      call.spec.kv_format, lists.extra_k, lists.extra_v, {"extra_k_scales", args.extra_k_scales},
      {"extra_v_scales", args.extra_v_scales}, is_flat);
  require_keys_like(lists.extra_k, call.k);
  require_keys_like(lists.extra_v, call.v);
  check_cache(lists.extra_k, lists.extra_v);
  lists.extra.indices =
      checked_indices("extra_key_indices", args.extra_key_indices, lists.extra.block_size, call);
  lists.extra.counts = checked_counts("extra_key_counts", args.extra_key_counts, call);
}

void check_first_cache(const attnjit_forward_args& args, Call& call) {
  Listing& lists = call.lists;
  for (View* rows : {&call.q, &call.q_rope, &call.out, &call.lse})
    *rows = rows->permuted({row_axis, batch_axis, head_axis, column_axis});
  call.batch.size = call.q.shape[batch_axis];
  check_cache(call.k, call.v);
  lists.first.indices =
      checked_indices("key_indices", args.key_indices, lists.first.block_size, call);
  lists.first.counts = checked_counts("key_counts", args.key_counts, call);
  if (is_given(args.last_keys)) {
    lists.last_keys = checked_vector("last_keys", args.last_keys, DType::int32, call.batch.size,
                                     "the tokens of q");
  }
}

}  // namespace

void check_listed_ranks(const attnjit_forward_args& args) {
  refuse_positional_options(args);
  constexpr std::string_view as_tokens = "pass [tokens, heads, dim], since there are key_indices";
  require_rank("q", args.q, 3, as_tokens);
  require_rank("q_rope", args.q_rope, 3, as_tokens);
  require_rank("out", args.out, 3, as_tokens);
  require_rows_or_pool("k", args.k);
  if (is_given(args.k)) require_rank("v", args.v, args.k.rank, "give it the axes of k");
}

void check_key_lists(const attnjit_forward_args& args, Call& call) {
  KeyList& first = call.lists.first;
  KeyList& extra = call.lists.extra;
  first.block_size = std::max(first.block_size, 1);
  extra.block_size = std::max(extra.block_size, 1);
  call.spec.key_blocks = first.block_size > 1 || extra.block_size > 1;

  if (call.spec.key_indices) check_first_cache(args, call);
  require_with("key_counts", args.key_counts, first.indices, "key_indices");
  require_with("extra_key_indices", args.extra_key_indices, first.indices, "key_indices");
  if (first.block_size > 1 && !first.indices.given())
    refuse("key_indices", "missing", "pass it with key_block_size");
  if (is_given(args.last_keys) && first.block_size == 1)
    refuse("last_keys", "given", "pass it only with a key_block_size above 1");

  if (call.spec.extra_key_indices) check_extra_cache(args, call);
  for (const auto& [name, tensor] :
       std::initializer_list<NamedTensor>{{"extra_k", args.extra_k},
                                          {"extra_v", args.extra_v},
                                          {"extra_k_scales", args.extra_k_scales},
                                          {"extra_v_scales", args.extra_v_scales},
                                          {"extra_key_counts", args.extra_key_counts}})
    require_with(name, tensor, extra.indices, "extra_key_indices");
  if (extra.block_size > 1 && !extra.indices.given())
    refuse("extra_key_indices", "missing", "pass it with extra_key_block_size");

  if (!call.spec.key_indices) return;
  call.batch.max_q = 1;
  call.batch.max_k = call.batch.kv_capacity = first.most_keys() + extra.most_keys();
}

}  // namespace attnjit
