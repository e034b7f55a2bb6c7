// Parameters of the kernel that widens an 8-bit K and V into the workspace.
#pragma once

#include "abi/forward.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// Says which sequences repay a 16-bit copy of their keys. The host asks it about a call's bounds,
/// and the device about each sequence's true lengths.
struct WideningRule {
  float min_queries;  ///< More queries than this must see a key, on average over the keys.
  int reach;          ///< The most keys that a window or a chunk lets one query see.
  bool causal;

  ATTNJIT_INLINE int mean_seen_keys(int q_len, int kv_len) const {
    return min(reach, kv_len - (causal ? min(q_len, kv_len) / 2 : 0));
  }

  ATTNJIT_INLINE bool pays(int q_len, int kv_len) const {
    return static_cast<float>(q_len) * static_cast<float>(mean_seen_keys(q_len, kv_len)) >
           min_queries * static_cast<float>(kv_len);
  }
};

struct WidenKvParams {
  ForwardParams forward;
  void* k;  ///< These two are contiguous, with the widened sequences back to back.
  void* v;
  WidenedKeys* places;  ///< One for each sequence.
  int room;             ///< The keys that `k` and `v` can hold.
  Divisor kv_heads;
  WideningRule rule;
  bool takes_all;  ///< Every sequence fits, and is widened whatever the rule says.
};

}  // namespace attnjit::device
