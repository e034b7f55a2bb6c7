// The key lists of sparse attention, on the host.
#pragma once

#include <optional>
#include <vector>

#include "harness/array.hpp"

namespace attnjit::harness {

// NOLINTBEGIN(readability-redundant-member-init)
/// The lists that name the keys of one cache.
struct HostList {
  Array indices;          ///< [tokens, kv_heads or 1, n]
  std::int64_t keys = 0;  ///< Of the cache.
  int block_size = 1;
  std::optional<Array> counts{};  ///< [tokens], or [tokens, kv_heads or 1].

  /// The tokens and the cache divide evenly into sequences. Each list has distinct blocks of its
  /// own sequence, and -1 once these run out.
  static HostList random(const Shape& shape, std::int64_t keys, int block_size,
                         std::int64_t sequences, std::uint32_t seed);

  /// Any from 0 to the width of the lists.
  void draw_counts(const Shape& shape, std::uint32_t seed);

  /// The definition of a list. A key that is named twice comes twice.
  std::vector<std::int64_t> named(std::int64_t token, std::int64_t kv_head,
                                  std::int64_t last_key = -1) const;
};

/// Their problem is one sequence. Its first keys are the first cache, and the rest the second.
struct HostLists {
  HostList first;
  std::optional<HostList> extra{};
  std::optional<Array> last_keys{};

  /// Each is a key of the first block in its token's first list.
  void draw_last_keys(std::uint32_t seed);

  /// As keys of the problem, in rising order.
  std::vector<std::int64_t> named(std::int64_t token, std::int64_t kv_head) const;
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace attnjit::harness
