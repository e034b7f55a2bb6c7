#include "harness/key_lists.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace attnjit::harness {

HostList HostList::random(const Shape& shape, std::int64_t keys, int block_size,
                          std::int64_t sequences, std::uint32_t seed) {
  HostList list{Array::filled(DType::int32, shape, -1), keys, block_size};
  if (list.indices.values.empty()) return list;
  std::mt19937 engine(seed);
  std::vector<std::int64_t> blocks(keys / block_size / sequences);
  std::iota(blocks.begin(), blocks.end(), 0);
  for (std::int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const std::int64_t first = row / shape[1] * sequences / shape[0] * std::ssize(blocks);
    for (std::int64_t i = 0; i < std::min(shape[2], std::ssize(blocks)); ++i) {
      std::swap(blocks[i], blocks[i + engine() % (blocks.size() - i)]);
      list.indices.values[row * shape[2] + i] = static_cast<float>(first + blocks[i]);
    }
  }
  return list;
}

void HostList::draw_counts(const Shape& shape, std::uint32_t seed) {
  std::mt19937 engine(seed);
  for (float& count : counts.emplace(Array::filled(DType::int32, shape, 0)).values)
    count = static_cast<float>(engine() % (indices.shape[2] + 1));
}

std::vector<std::int64_t> HostList::named(std::int64_t token, std::int64_t kv_head,
                                          std::int64_t last_key) const {
  const auto list_in = [&](const Array& array) {
    const std::int64_t heads = array.shape.size() > 1 ? array.shape[1] : 1;
    return token * heads + kv_head % heads;
  };
  const std::int64_t width = indices.shape[2];
  const std::int64_t count = counts ? std::llround(counts->values[list_in(*counts)]) : width;
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < std::min(count, width); ++i) {
    const std::int64_t index = std::llround(indices.values[list_in(indices) * width + i]);
    if (index < 0) continue;
    const bool holds_last = last_key >= 0 && last_key / block_size == index;
    const std::int64_t end = holds_last ? last_key + 1 : (index + 1) * block_size;
    for (std::int64_t key = index * block_size; key < std::min(end, keys); ++key)
      found.push_back(key);
  }
  return found;
}

void HostLists::draw_last_keys(std::uint32_t seed) {
  std::mt19937 engine(seed);
  const Shape& shape = first.indices.shape;
  Array& last = last_keys.emplace(Array::filled(DType::int32, {shape[0]}, -1));
  for (std::int64_t token = 0; token < shape[0] && shape[2] > 0; ++token) {
    // An index far outside the cache would make a key that int32 cannot hold.
    const float block = std::clamp(first.indices.values[token * shape[1] * shape[2]], -1.F,
                                   static_cast<float>(first.keys));
    last.values[token] = block * static_cast<float>(first.block_size) +
                         static_cast<float>(engine() % first.block_size);
  }
}

std::vector<std::int64_t> HostLists::named(std::int64_t token, std::int64_t kv_head) const {
  std::vector<std::int64_t> keys =
      first.named(token, kv_head, last_keys ? std::llround(last_keys->values[token]) : -1);
  if (extra) {
    for (const std::int64_t key : extra->named(token, kv_head)) keys.push_back(first.keys + key);
  }
  std::ranges::sort(keys);
  return keys;
}

}  // namespace attnjit::harness
