// Which keys a query sees. The blocks to visit, the blocks that need no masking and the test of
// one score all follow from visible(), so loaders and maths cannot disagree.
#pragma once

#include "attention/fragment.hpp"
#include "attention/sequence.hpp"
#include "core/maths.hpp"

namespace attnjit::device {

/// [begin, end), empty where end <= begin.
struct Interval {
  int begin;
  int end;

  ATTNJIT_INLINE bool contains(int x) const { return x >= begin && x < end; }
};

/// The key blocks of a tile, in the order of their visit: the last comes first.
struct BlockList {
  int last;
  int count;

  ATTNJIT_INLINE int operator[](int step) const { return last - step; }
};

template <class Traits>
class Mask {
 public:
  ATTNJIT_INLINE explicit Mask(const Sequence& sequence) : sequence_(sequence) {}

  /// Neither end moves left as the query grows.
  ATTNJIT_INLINE Interval visible(int query) const {
    Interval keys{0, sequence_.kv_len};
    if constexpr (Traits::causal) keys.end = clamp(query + sequence_.offset + 1, 0, keys.end);
    return keys;
  }

  /// The blocks that hold a key which any of the queries sees. There is always at least one,
  /// hidden if need be, so that no main loop has an empty case.
  ATTNJIT_INLINE BlockList blocks(Interval queries) const {
    const int first = visible(queries.begin).begin / Traits::block_keys;
    const int end = ceil_div(visible(queries.end - 1).end, Traits::block_keys);
    const int count = max(end - first, 1);
    return {first + count - 1, count};
  }

  /// The blocks in which all of the queries see every key.
  ATTNJIT_INLINE Interval unmasked_blocks(Interval queries) const {
    return {ceil_div(visible(queries.end - 1).begin, Traits::block_keys),
            visible(queries.begin).end / Traits::block_keys};
  }

  /// Replaces the hidden scores of a block, whatever they hold, with -inf.
  template <class Layout>
  ATTNJIT_INLINE void apply(Fragment<Layout>& scores, int first_query, int block) const {
    // Moving the limit into the lane's frame leaves one comparison with a constant for each score.
    const int origin = block * Traits::block_keys + Layout::first_column();
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const int end = visible(first_query + Layout::first_row() + Layout::row(r)).end - origin;
      scores.for_row(r, [&](float& score, int j) {
        if (Layout::column(j) >= end) score = -infinity;
      });
    }
  }

 private:
  Sequence sequence_;
};

}  // namespace attnjit::device
