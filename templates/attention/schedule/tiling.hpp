// Cuts a sequence into tiles. A tile is one head pack (see GqaPacking) by one M block of queries.
#pragma once

#include "attention/key_lists.hpp"
#include "attention/mask.hpp"

namespace attnjit::device {

template <class Traits>
class Tiling {
 public:
  ATTNJIT_INLINE explicit Tiling(const ForwardParams& params) : params_(params) {}

  ATTNJIT_INLINE int packs() const { return params_.head_packs; }

  /// Counts a sequence's M blocks. It has none here if another kernel serves it.
  ATTNJIT_INLINE int m_blocks(int q_rows) const {
    const bool served =
        !Traits::device_lengths || (q_rows >= params_.min_q_rows && q_rows <= params_.max_q_rows);
    return served ? params_.tile_queries.ceil_quotient(q_rows) : 0;
  }

  ATTNJIT_INLINE Tile tile(const Sequence& sequence, int pack, int m_block) const {
    const Heads heads = heads_of(pack);
    if constexpr (Traits::key_indices)
      return tile_ending_at(1, KeyLists<Traits>::with_keys(params_, sequence, heads.kv_head),
                            heads);
    return tile_ending_at((m_block + 1) * params_.packing.queries, sequence, heads);
  }

  ATTNJIT_INLINE BlockList blocks(const Sequence& sequence, Interval queries) const {
    if (queries.begin >= sequence.q_len) return {0, 1, 0, 0};
    return Mask<Traits>(params_.mask, sequence)
        .blocks(queries.begin, min(queries.end, sequence.q_len) - 1);
  }

 protected:
  struct Heads {
    int kv_head;
    Interval q_heads;
  };

  ATTNJIT_INLINE Heads heads_of(int pack) const {
    const GqaPacking& packing = params_.packing;
    const int kv_head = params_.packs_per_kv_head.quotient(pack);
    const int first =
        kv_head * params_.group + params_.packs_per_kv_head.remainder(pack) * packing.heads;
    return {kv_head, {first, min(first + packing.heads, (kv_head + 1) * params_.group)}};
  }

  /// The tile of the queries just before `end`.
  ATTNJIT_INLINE Tile tile_ending_at(int end, const Sequence& sequence, Heads heads) const {
    const int first = max(end - params_.packing.queries, 0);
    const BlockList list = blocks(sequence, {first, end});
    return {sequence, first, heads.q_heads, heads.kv_head, list, {}, {}, {}};
  }

  const ForwardParams& params_;
};

}  // namespace attnjit::device
