// Deals the keys of a problem with key lists out to its caches.
#include <algorithm>

#include "harness/device_problem.hpp"

namespace attnjit::harness {
namespace {

/// Whether any query names it, for each key and KV head.
std::vector<bool> find_named(const HostLists& lists, const Sizes& sizes) {
  std::vector<bool> named(sizes.kv_len * sizes.kv_heads);
  for (std::int64_t token = 0; token < sizes.q_len; ++token) {
    for (std::int64_t head = 0; head < sizes.kv_heads; ++head) {
      for (const std::int64_t key : lists.named(token, head))
        named[key * sizes.kv_heads + head] = true;
    }
  }
  return named;
}

}  // namespace

void DeviceProblem::add_lists(const Problem& problem, const HostLists& lists,
                              const Storage& storage) {
  const std::vector<bool> named = find_named(lists, sizes_);
  // Leaves the cache in `args.k` and `args.v`. Rows that no list names hold the filler.
  const auto add_rows = [&](std::int64_t first, std::int64_t keys, std::int64_t page_size) {
    const auto pool = [&](const Array& array) {
      Shape shape = array.shape;
      shape[0] = page_size > 0 ? (keys + page_size - 1) / page_size : 1;
      shape[1] = page_size > 0 ? page_size : keys;
      Array rows = Array::filled(array.dtype, shape, storage.filler);
      for (std::int64_t key = 0; key < keys; ++key) {
        for (std::int64_t head = 0; head < sizes_.kv_heads; ++head) {
          if (named[(first + key) * sizes_.kv_heads + head])
            std::copy_n(array.row(0, first + key, head), shape[3], rows.row(0, key, head));
        }
      }
      return rows;
    };
    add_cache(pool(problem.k), pool(problem.v), storage);
    if (page_size == 0) drop_batch_of_cache();
  };
  const auto add_if_any = [&](const std::optional<Array>& array) {
    return array ? add(*array) : Tensor();
  };

  KeyLists& given = args.key_lists = {.indices = add(lists.first.indices, {.padding = 1}),
                                      .counts = add_if_any(lists.first.counts),
                                      .block_size = lists.first.block_size,
                                      .last_keys = add_if_any(lists.last_keys)};
  if (const auto& extra = lists.extra) {
    add_rows(lists.first.keys, extra->keys, storage.extra_page_size);
    given.extra_k = args.k;
    given.extra_v = args.v;
    given.extra_k_scales = args.scales.k;
    given.extra_v_scales = args.scales.v;
    given.extra_indices = add(extra->indices);
    given.extra_counts = add_if_any(extra->counts);
    given.extra_block_size = extra->block_size;
  }
  add_rows(0, lists.first.keys, storage.page_size);
  for (Tensor* tensor : {&args.q, &args.out, &args.lse}) *tensor = without_batch_axis(*tensor);
  if (storage.q_rope_dim > 0) args.q_rope = without_batch_axis(args.q_rope);
  args.lengths.max_q = args.lengths.max_k = 0;
}

}  // namespace attnjit::harness
