// An attention problem on the host, in its plainest form: every sequence padded to one length.
#pragma once

#include <optional>
#include <vector>

#include <attnjit/forward_args.hpp>

#include "harness/array.hpp"

namespace attnjit::harness {

struct Sizes {
  std::int64_t batch = 1;
  std::int64_t q_len = 1;
  std::int64_t kv_len = 1;
  std::int64_t heads = 4;
  std::int64_t kv_heads = heads;
  std::int64_t head_dim = 128;
  std::int64_t v_head_dim = head_dim;

  Shape q() const { return {batch, q_len, heads, head_dim}; }
  Shape k() const { return {batch, kv_len, kv_heads, head_dim}; }
  Shape v() const { return {batch, kv_len, kv_heads, v_head_dim}; }
  Shape out() const { return {batch, q_len, heads, v_head_dim}; }
  Shape lse() const { return {batch, heads, q_len}; }
};

/// What one sequence's mask depends on.
struct SequenceMask {
  std::int64_t q_len, kv_len, offset, prefix;
  const Mask& mask;

  /// The definition of every mask.
  bool sees(std::int64_t query, std::int64_t key) const;
};

// NOLINTBEGIN(readability-redundant-member-init)
struct Problem {
  Array q, k, v;
  Mask mask{};  ///< Without its tensors.
  std::optional<float> scale{};
  float softcap = 0;
  std::optional<Array> bias{}, slopes{}, sinks{};
  int alibi_heads = 0;
  int alibi_first_head = 0;
  std::vector<int> q_lens{}, kv_lens{}, offsets{},
      prefixes{};  ///< Each empty, or one for each sequence.

  static Problem random(DType dtype, const Sizes& sizes, const Mask& mask = {},
                        std::uint32_t seed = 0);

  Sizes sizes() const;
  SequenceMask sequence(std::int64_t batch) const;
};
// NOLINTEND(readability-redundant-member-init)

}  // namespace attnjit::harness
