// Parameters of the kernel that writes new keys and values into a cache.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

/// With null data, a token's position is its key's index.
struct Positions : AnyTensorRef {
  bool count_keys;  ///< They leave a cache's left padding out, which the tables' rows include.
};

/// The tables have a row for each position. Without rotation `pairs` is 0.
struct RotaryParams {
  AnyTensorRef cos, sin;
  Positions q_positions, k_positions;
  int positions;  ///< Rows of the tables.
  int pairs;
  bool interleaved;
};

/// Token t is row t % rows of batch t / rows, in `k`, `v` and Q.
struct AppendParams {
  /// Its `k` and `v` are the caches. Its `q`, if not null, is rotated into its `out`.
  ForwardParams forward;
  AnyTensorRef k, v;
  AnyTensorRef slots;  ///< With null data, new keys are the last of their sequences.
  RotaryParams rotary;
  Format q_format, k_cache_format, v_cache_format;
  int batches;
  int rows;
  int q_rows;
  int new_rows;
  int heads, kv_heads, head_dim, v_head_dim;
  bool one_for_each_query;  ///< A sequence has as many new keys as queries, not `new_rows`.
  bool aligned;             ///< Eight elements can move at a time.
};

}  // namespace attnjit::device
