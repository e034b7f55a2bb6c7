// What a kernel knows about one sequence of the batch.
#pragma once

#include "abi/forward.hpp"

namespace attnjit::device {

struct Sequence {
  int batch;
  int q_len;
  int kv_len;
  int offset;  ///< Query row i stands at key position i + offset.

  ATTNJIT_INLINE static Sequence at(const ForwardParams& params, int batch) {
    return {batch, params.q_len, params.kv_len, params.mask.offset};
  }
};

}  // namespace attnjit::device
