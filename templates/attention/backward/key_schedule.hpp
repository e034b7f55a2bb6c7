// Numbers the blocks of keys of a round. One CTA works out the dK and dV of each, or in a kernel
// that splits its sums, one part of them.
#pragma once

#include "abi/backward.hpp"
#include "attention/schedule/batch_cursor.hpp"

namespace attnjit::device {

/// One block of keys of one KV head.
struct KeyTile {
  Sequence sequence;
  int kv_head;
  int block;  ///< -1 marks the end of the work.

  ATTNJIT_INLINE bool is_end() const { return block < 0; }
};

template <class Traits>
ATTNJIT_INLINE bool is_in_round(const Round& round, const Sequence& sequence) {
  return !Traits::device_lengths ||
         (sequence.kv_len >= round.min_keys && sequence.kv_len <= round.max_keys);
}

/// Within a sequence, KV heads go in sections, and a section's blocks go from the first to the
/// last. Under a causal mask that is the longest work first. A head's blocks are numbered in order,
/// so a CTA that waits only for earlier ones never waits for a block that no CTA has taken.
template <class Traits, LaneGroup Lanes>
class KeySchedule {
 public:
  ATTNJIT_INLINE explicit KeySchedule(const BackwardParams& params)
      : params_(params), cursor_(params.forward) {}

  /// `number` may not fall from one call to the next.
  ATTNJIT_INLINE KeyTile tile(int number) {
    if constexpr (Traits::splits_sums) number = params_.split.parts.quotient(number);
    const int kv_heads = params_.round.kv_heads;
    const auto place = cursor_.find(number, [&](const Sequence& sequence) {
      return is_in_round<Traits>(params_.round, sequence) ? kv_heads * blocks_of(sequence) : 0;
    });
    if (place.unit < 0) return {{}, 0, -1};
    const int blocks = blocks_of(place.sequence);
    const int section = min(ceil_div(section_blocks(), blocks), kv_heads);
    const int first_head = place.unit / (section * blocks) * section;
    const int rank = place.unit - first_head * blocks;
    const int heads = min(section, kv_heads - first_head);
    return {place.sequence, params_.round.first_kv_head + first_head + rank % heads, rank / heads};
  }

  /// A block's parts have neighbouring numbers, so they all come before those of the next block.
  ATTNJIT_INLINE int part(int number) const {
    return Traits::splits_sums ? params_.split.parts.remainder(number) : 0;
  }

 private:
  /// The blocks in a section: enough to level the load of a GPU, and few enough that they share
  /// their queries in the L2 cache. 32, 128 and 512 are no faster. In a deterministic call blocks
  /// wait for each other to add to dQ, so they must lie further apart if the first ones are short.
  ATTNJIT_INLINE int section_blocks() const {
    const bool crowded = Traits::causal && Traits::block_keys == Traits::tile_rows;
    if (!crowded || Traits::stores_ds || !params_.deterministic) return 256;
    return Traits::block_keys == 128 ? 1024 : 512;  // Smaller blocks have wider heads.
  }

  ATTNJIT_INLINE static int blocks_of(const Sequence& sequence) {
    return ceil_div(sequence.kv_len, Traits::block_keys);
  }

  const BackwardParams& params_;
  BatchCursor<Traits, Lanes> cursor_;
};

}  // namespace attnjit::device
