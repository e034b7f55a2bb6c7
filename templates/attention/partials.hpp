// The partial results of split-KV, in the call's workspace. A split sequence has one for each
// query, head and part, in that order. Every piece writes all of its own, and the merge reads no
// others.
#pragma once

#include "attention/tile.hpp"

namespace attnjit::device {

template <class Traits>
struct Partials {
  static constexpr int denominator_column = Traits::v_head_dim;

  ATTNJIT_INLINE static float* row(const ForwardParams& params, int index) {
    return params.schedule.partials + i64{index} * partial_row_floats(Traits::v_head_dim);
  }

  ATTNJIT_INLINE static float* row(const ForwardParams& params, const Split& split, const Row& of) {
    return row(params, split.row + of.number(params.heads.value) * split.parts);
  }
};

}  // namespace attnjit::device
