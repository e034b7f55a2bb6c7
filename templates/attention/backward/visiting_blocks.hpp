// The blocks of keys that visit a tile of queries, unless a block mask hides it from them.
#pragma once

#include "attention/mask.hpp"

namespace attnjit::device {

template <class Traits>
class VisitingBlocks {
 public:
  ATTNJIT_INLINE VisitingBlocks(const ForwardParams& params, const Sequence& sequence,
                                int first_query)
      : leading_(count_leading(params, sequence)) {
    const int last = min(first_query + Traits::tile_rows, sequence.q_len) - 1;
    const Interval keys =
        Mask<Traits>(params.mask, sequence).visible_to_any(first_query, last).band;
    band_ = {keys.begin / Traits::block_keys, ceil_div(keys.end, Traits::block_keys)};
  }

  /// Counts the blocks that hold a prefix or sink tokens. They visit every tile.
  ATTNJIT_INLINE static int count_leading(const ForwardParams& params, const Sequence& sequence) {
    if constexpr (!Traits::leading_keys) return 0;
    return ceil_div(min(max(sequence.prefix, params.mask.sink_tokens), sequence.kv_len),
                    Traits::block_keys);
  }

  /// The blocks that the tile's band covers. Neither end falls from one tile to the next.
  ATTNJIT_INLINE Interval band() const { return band_; }

  /// From the first of all the blocks to the last.
  ATTNJIT_INLINE Interval span() const {
    return {leading_ > 0 ? 0 : band_.begin, max(band_.end, leading_)};
  }

  ATTNJIT_INLINE bool contains(int block) const {
    return block < leading_ || band_.contains(block);
  }

  /// Counts those before `block`, which is one of them.
  ATTNJIT_INLINE int rank(int block) const {
    return !Traits::local || block < leading_ ? block : block - max(band_.begin - leading_, 0);
  }

 private:
  int leading_;
  Interval band_{};
};

}  // namespace attnjit::device
