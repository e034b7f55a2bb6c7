#include "harness/problem.hpp"

#include <cmath>

namespace attnjit::harness {

bool SequenceMask::sees(std::int64_t query, std::int64_t key) const {
  if (query >= q_len || key >= kv_len) return false;
  if (key < prefix) return true;
  const std::int64_t position = query + offset;
  const auto chunk_of = [&](std::int64_t at) {
    return std::floor(static_cast<double>(at + mask.key_start) / mask.chunk);
  };
  if (mask.is_causal && key > position) return false;
  if (mask.window_right >= 0 && key > position + mask.window_right) return false;
  if (mask.window_left >= 0 && key < position - mask.window_left && key >= mask.sink_tokens)
    return false;
  return mask.chunk == 0 || chunk_of(key) == chunk_of(position);
}

Problem Problem::random(DType dtype, const Sizes& sizes, const Mask& mask, std::uint32_t seed) {
  return {Array::normal(dtype, sizes.q(), 3 * seed), Array::normal(dtype, sizes.k(), 3 * seed + 1),
          Array::normal(dtype, sizes.v(), 3 * seed + 2), mask};
}

Sizes Problem::sizes() const {
  return {q.shape[0], q.shape[1], k.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3]};
}

SequenceMask Problem::sequence(std::int64_t batch) const {
  const auto own = [&](const std::vector<int>& each, std::int64_t all) {
    return each.empty() ? all : each[batch];
  };
  const std::int64_t q_len = own(q_lens, q.shape[1]);
  const std::int64_t kv_len = own(kv_lens, k.shape[1]);
  const std::int64_t offset =
      mask.alignment == Alignment::top_left ? own(offsets, mask.offset) : kv_len - q_len;
  return {q_len, kv_len, offset, own(prefixes, mask.prefix), mask};
}

}  // namespace attnjit::harness
