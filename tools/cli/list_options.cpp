#include "cli/list_options.hpp"

#include "harness/outline.hpp"

namespace attnjit::cli {
namespace {

/// A float holds the indices on the host.
constexpr std::int64_t max_keys = 1 << 24;

std::int64_t keys_of_extra_cache(const ListOptions& lists, const harness::Sizes& size) {
  return lists.extra_indices > 0 ? size.batch * (size.kv_len / 2) : 0;
}

/// Gives the outlines of a K and a V, or of their scales, this many rows or slots.
std::pair<Tensor, Tensor> cache_of(std::int64_t keys, const Tensor& k, const Tensor& v,
                                   const harness::Storage& stored) {
  if (!harness::is_given(k)) return {};
  const auto resized = [&](const Tensor& like, Tensor::Extents strides) {
    const std::int64_t page = stored.page_size;
    harness::Shape shape{keys};
    if (page > 0) shape = {(keys + page - 1) / page, page};
    shape.insert(shape.end(), like.shape().begin() + 2, like.shape().end());
    return Tensor(like.data(), like.dtype(), shape, strides);
  };
  const Tensor own_k = resized(k, {});
  return {own_k, resized(v, stored.values_in_keys ? own_k.strides() : Tensor::Extents{})};
}

}  // namespace

void ListOptions::add_to(ForwardArgs& args, const harness::Sizes& size,
                         const harness::Storage& stored) const {
  if (indices == 0) return;
  if (stored.compressed_table) refuse_beside_key_indices("--compressed-table");
  if (harness::is_given(args.lengths.seqused_k))
    refuse_beside_key_indices("--layout ragged, --q-lens or --kv-lens");
  const std::int64_t tokens = size.batch * size.q_len;
  for (Tensor* rows : {&args.q, &args.q_rope, &args.out}) {
    if (harness::is_given(*rows))
      *rows = {nullptr, rows->dtype(), {tokens, size.heads, rows->shape().back()}};
  }
  const auto integers = [](bool is_wanted, const harness::Shape& shape) {
    return is_wanted ? Tensor(nullptr, DType::int32, shape) : Tensor();
  };
  const std::int64_t extra_keys = keys_of_extra_cache(*this, size);
  KeyLists& lists = args.key_lists = {
      .indices = integers(true, {tokens, size.kv_heads, indices}),
      .counts = integers(counts, {tokens}),
      .block_size = block_size,
      .last_keys = integers(last_keys, {tokens}),
      .extra_indices = integers(extra_indices > 0, {tokens, size.kv_heads, extra_indices}),
      .extra_counts = integers(extra_indices > 0 && counts, {tokens}),
      .extra_block_size = extra_block_size};
  Scales& scales = args.scales;
  if (extra_indices > 0) {
    std::tie(lists.extra_k, lists.extra_v) = cache_of(extra_keys, args.k, args.v, stored);
    std::tie(lists.extra_k_scales, lists.extra_v_scales) =
        cache_of(extra_keys, scales.k, scales.v, stored);
  }
  const std::int64_t keys = size.batch * size.kv_len - extra_keys;
  std::tie(args.k, args.v) = cache_of(keys, args.k, args.v, stored);
  std::tie(scales.k, scales.v) = cache_of(keys, scales.k, scales.v, stored);
  args.pages = {};
  args.lengths = {};
}

void ListOptions::add_to(harness::Problem& problem, std::uint32_t seed) const {
  if (indices == 0) return;
  const harness::Sizes size = problem.sizes();
  const std::int64_t tokens = size.batch * size.q_len;
  const std::int64_t keys = size.batch * size.kv_len;
  if (keys > max_keys) refuse("--batch times --kv-len", keys, "keep it to 2^24 for --key-indices");
  for (harness::Array* array : {&problem.q, &problem.k, &problem.v})
    array->shape[1] *= std::exchange(array->shape[0], 1);
  const auto draw = [&](int width, std::int64_t own_keys, int block, std::uint32_t own_seed) {
    auto list = harness::HostList::random({tokens, size.kv_heads, width}, own_keys, block,
                                          size.batch, own_seed);
    if (counts) list.draw_counts({tokens}, own_seed);
    return list;
  };
  const std::int64_t extra_keys = keys_of_extra_cache(*this, size);
  harness::HostLists lists{draw(indices, keys - extra_keys, block_size, seed)};
  if (extra_indices > 0) lists.extra = draw(extra_indices, extra_keys, extra_block_size, seed + 1);
  if (last_keys) lists.draw_last_keys(seed);
  problem.lists = std::move(lists);
}

}  // namespace attnjit::cli
