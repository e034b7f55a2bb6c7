// The tensors and numbers that a score_mod or mask_mod reads.
#pragma once

#include "core/types.hpp"

namespace attnjit::device {

inline constexpr int max_mod_inputs = 8;
inline constexpr int max_mod_rank = 4;

struct ModInput {
  union {
    const void* data;
    float real;
    int whole;
  };
  i64 strides[max_mod_rank];
  int last[max_mod_rank];  ///< The highest index of each axis.
};

/// Where a row of scores stands, as mods see it.
struct ModRow {
  int batch, head, query, position, q_len, kv_len;
};

}  // namespace attnjit::device
