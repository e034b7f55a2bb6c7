// Deals tiles of query rows to workers. The schedule is static: it needs no counter, so a launch
// needs no workspace and no memset.
#pragma once

#include "attention/mask.hpp"

namespace attnjit::device {

struct Tile {
  Sequence sequence;
  int head;
  int kv_head;
  int first_query;
  BlockList blocks;

  /// A tile with no blocks ends a worker's share.
  ATTNJIT_INLINE bool is_end() const { return blocks.count == 0; }
};

/// Workers move through the heads together, so that K and V come from the L2 cache.
template <class Traits>
class Scheduler {
 public:
  ATTNJIT_INLINE Scheduler(const ForwardParams& params, int worker, int workers)
      : params_(params),
        worker_(worker),
        workers_(workers),
        heads_(params.batch * params.heads),
        per_head_(ceil_div(params.q_len, Traits::tile_rows)) {}

  /// The worker's tile in a round. Rounds count from 0 up to the first end.
  ATTNJIT_INLINE Tile tile(int round) const {
    if constexpr (Traits::causal) {
      return balanced_tile(round);
    } else {
      const int index = round * workers_ + worker_;
      return index < heads_ * per_head_ ? ranked_tile(index / per_head_, 1, index % per_head_)
                                        : Tile{};
    }
  }

 private:
  /// A causal tile's cost grows with its position, so the n-th dearest and the n-th cheapest of
  /// some heads make a pair of constant cost. Workers take such pairs from two heads at a time.
  /// The last two to four rounds go singly, dearest first and back and forth, to end level.
  ATTNJIT_INLINE Tile balanced_tile(int round) const {
    const int pair_rounds = max(heads_ * per_head_ / (2 * workers_) - 1, 0);
    const int early_couples = pair_rounds * workers_ / per_head_;
    const int early_pairs = early_couples * per_head_;
    const int late_heads = heads_ - 2 * early_couples;
    const int late_tiles = late_heads * per_head_;
    const bool odd = round % 2 == 1;

    if (round >= 2 * pair_rounds) {
      const int paired = pair_rounds * workers_ - early_pairs;
      const int rank =
          paired + (round - 2 * pair_rounds) * workers_ + (odd ? workers_ - 1 - worker_ : worker_);
      return rank < late_tiles - paired ? ranked_tile(2 * early_couples, late_heads, rank) : Tile{};
    }
    const int pair = round / 2 * workers_ + worker_;
    const int couple = min(pair / per_head_, early_couples);
    const int heads = couple < early_couples ? 2 : late_heads;
    const int rank = pair - couple * per_head_;
    return ranked_tile(2 * couple, heads, odd ? heads * per_head_ - 1 - rank : rank);
  }

  /// Of some consecutive heads' tiles, ranked from the last position to the first.
  ATTNJIT_INLINE Tile ranked_tile(int first_head, int heads, int rank) const {
    const int flat_head = first_head + rank % heads;
    const int head = flat_head % params_.heads;
    const Sequence sequence = Sequence::at(params_, flat_head / params_.heads);
    const int first = (per_head_ - 1 - rank / heads) * Traits::tile_rows;
    const Interval queries{first, min(first + Traits::tile_rows, sequence.q_len)};
    return {sequence, head, head / params_.group, first, Mask<Traits>(sequence).blocks(queries)};
  }

  const ForwardParams& params_;
  int worker_;
  int workers_;
  int heads_;  ///< Of the whole batch.
  int per_head_;
};

}  // namespace attnjit::device
