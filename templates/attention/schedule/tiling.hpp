// Cuts a sequence into tiles: packs of heads, at positions along the queries.
#pragma once

#include "attention/mask.hpp"

namespace attnjit::device {

template <class Traits>
class Tiling {
 public:
  ATTNJIT_INLINE explicit Tiling(const ForwardParams& params) : params_(params) {}

  /// How many packs the heads make, and how many tiles one pack of a sequence has.
  ATTNJIT_INLINE int packs() const { return params_.packs; }
  ATTNJIT_INLINE int positions(int q_rows) const {
    const bool served =
        !Traits::device_lengths || (q_rows >= params_.least_rows && q_rows <= params_.most_rows);
    return served ? params_.per_tile.ceil_quotient(q_rows) : 0;
  }

  ATTNJIT_INLINE Tile tile(const Sequence& sequence, int pack, int position) const {
    const Packing& packing = params_.packing;
    const int kv_head = params_.group_packs.quotient(pack);
    const int first_head =
        kv_head * params_.group + params_.group_packs.remainder(pack) * packing.heads;
    const Interval heads{first_head,
                         min(first_head + packing.heads, (kv_head + 1) * params_.group)};
    const int first = position * packing.queries;
    return {sequence, first, heads, kv_head, blocks(sequence, {first, first + packing.queries}),
            {},       0};
  }

  ATTNJIT_INLINE BlockList blocks(const Sequence& sequence, Interval queries) const {
    if (queries.begin >= sequence.q_len) return {0, 1, 0, 0};
    return Mask<Traits>(params_.mask, sequence)
        .blocks(queries.begin, min(queries.end, sequence.q_len) - 1);
  }

 private:
  const ForwardParams& params_;
};

}  // namespace attnjit::device
