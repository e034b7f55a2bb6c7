// The masks that are intervals of keys. The blocks to visit, the blocks that need no masking, the
// keys that may be read and the test of one score all follow from visible(), so they cannot
// disagree.
#pragma once

#include "attention/tile.hpp"
#include "core/fragment.hpp"

namespace attnjit::device {

/// The keys that a query sees: a band around its position, the sink tokens, and a prefix.
struct VisibleKeys {
  Interval band;
  Interval sinks;
  int prefix;

  ATTNJIT_INLINE bool meets(Interval keys) const {
    return band.meets(keys) || sinks.meets(keys) || Interval{0, prefix}.meets(keys);
  }
};

ATTNJIT_INLINE Reach& reach_of(const MaskParams& params, const Sequence& sequence, int query) {
  return params.reaches[i64{sequence.q.batch} * params.reach_stride + (sequence.q.row + query)];
}

/// Ranges of queries are given by their first and last member.
template <class Traits>
class Mask {
  static constexpr int block_keys = Traits::block_keys;

 public:
  ATTNJIT_INLINE Mask(const MaskParams& params, const Sequence& sequence)
      : params_(params), sequence_(sequence) {}

  /// No end of an interval moves left as the query grows.
  ATTNJIT_INLINE VisibleKeys visible(int query) const {
    const int position = query + sequence_.offset;
    VisibleKeys keys{{0, sequence_.kv_len}, {0, 0}, 0};
    if constexpr (Traits::causal) keys.band.end = clip(position + 1);
    if constexpr (Traits::local) {
      keys.band.end = clip(i64{position} + params_.right + 1);
      if (params_.chunk > 0) {
        const i64 chunk_begin = i64{position} - place_in_chunk(position);
        keys.band = {clip(chunk_begin), min(keys.band.end, clip(chunk_begin + params_.chunk))};
      }
      if constexpr (Traits::leading_keys) {
        keys.sinks = {keys.band.begin, min(keys.band.end, params_.sink_tokens)};
        keys.prefix = sequence_.prefix;
      }
      keys.band.begin = max(keys.band.begin, clip(i64{position} - params_.left));
    }
    if constexpr (Traits::bidirectional_ranges) add_reach(keys, query);
    return keys;
  }

  /// Covers every key that any of the queries sees.
  ATTNJIT_INLINE VisibleKeys visible_to_any(int first, int last) const {
    const VisibleKeys early = visible(earliest(first));
    const VisibleKeys late = visible(latest(last));
    Interval band{early.band.begin, late.band.end};
    if (by_position()) band = {min(band.begin, tree_begin()), sequence_.kv_len};
    return {band, {early.sinks.begin, late.sinks.end}, early.prefix};
  }

  /// The blocks that the queries must visit.
  ATTNJIT_INLINE BlockList blocks(int first, int last) const {
    const VisibleKeys keys = visible_to_any(first, last);
    return list_blocks(max(keys.prefix, keys.sinks.begin < keys.sinks.end ? keys.sinks.end : 0),
                       keys.band, block_keys);
  }

  /// The blocks in which all of the queries see every key.
  ATTNJIT_INLINE Interval unmasked_blocks(int first, int last) const {
    const VisibleKeys early = visible(earliest(first));
    Interval keys{visible(latest(last)).band.begin, early.band.end};
    if (Traits::leading_keys && keys.begin <= early.prefix) keys = {0, max(keys.end, early.prefix)};
    if constexpr (Traits::tree) keys.end = min(keys.end, tree_begin());
    return {ceil_div(keys.begin, block_keys), keys.end / block_keys};
  }

  /// Replaces a row's hidden scores, whatever they hold, with -inf.
  template <class Layout>
  ATTNJIT_INLINE void apply(Fragment<Layout>& s, int r, int query, int block) const {
    // Moving the limits into the lane's frame leaves comparisons with constants for each score.
    const int origin = block * block_keys + Layout::first_column();
    const VisibleKeys keys = visible(query);
    const int end = max(keys.band.end, keys.prefix) - origin;
    hide(s, r, [&](int key) { return key >= end; });
    if constexpr (Traits::leading_keys) {
      const Interval before_sinks{keys.prefix - origin, keys.sinks.begin - origin};
      const Interval before_band{max(keys.prefix, keys.sinks.end) - origin,
                                 keys.band.begin - origin};
      hide(s, r, [&](int key) { return before_sinks.contains(key); });
      hide(s, r, [&](int key) { return before_band.contains(key); });
    } else if constexpr (Traits::local) {
      hide(s, r, [&](int key) { return key < keys.band.begin - origin; });
    }
  }

  /// Whether the queries that see a key are one interval, which apply_by_key() needs.
  static constexpr bool is_band =
      !Traits::leading_keys && !Traits::tree && !Traits::bidirectional_ranges;

  /// As apply(), for all rows of a transposed S. A lane has many queries there and few keys, so it
  /// turns visible() around. `first_query` is that of the lane's row 0.
  template <class Layout>
  ATTNJIT_INLINE void apply_by_key(Fragment<Layout>& s, int first_query, int block) const {
    ATTNJIT_UNROLL
    for (int j = 0; j < Layout::slots; ++j) {
      const int key = block * block_keys + Layout::first_column() + Layout::column(j);
      const Interval rows = rows_that_see(key, first_query + sequence_.offset);
      ATTNJIT_UNROLL
      for (int r = 0; r < Layout::rows; ++r) {
        const int row = Layout::row(r);
        if (row < rows.begin || (Traits::local && row >= rows.end)) s(r, j) = -infinity;
      }
    }
  }

  /// Tells whether the window and the chunks go by a tree's positions. Each such position is that
  /// of some query.
  ATTNJIT_INLINE bool by_position() const {
    return Traits::tree && Traits::local && params_.by_position;
  }

 private:
  /// The band and the query's ranges all hold its position, so together they are one interval. A
  /// later query in none of these ranges stands past their ends, so no end moves left.
  ATTNJIT_INLINE void add_reach(VisibleKeys& keys, int query) const {
    const Reach reach = reach_of(params_, sequence_, query);
    keys.band.end = max(keys.band.end, clip(reach.end));
    if constexpr (Traits::local) keys.band.begin = min(keys.band.begin, clip(reach.begin));
    if constexpr (Traits::leading_keys) keys.sinks.begin = min(keys.sinks.begin, keys.band.begin);
  }

  /// The rows count from the one at `first_position`. The end is set only under a local mask.
  ATTNJIT_INLINE Interval rows_that_see(int key, int first_position) const {
    constexpr int past_all = Traits::tile_rows;
    if (key >= sequence_.kv_len) return {past_all, past_all};
    if constexpr (!Traits::local) return {Traits::causal ? key - first_position : 0, past_all};
    const i64 diagonal = i64{key} - first_position;
    Interval rows{clip(diagonal - params_.right, past_all),
                  clip(diagonal + params_.left + 1, past_all)};
    if (params_.chunk > 0) {
      const i64 chunk_begin = diagonal - place_in_chunk(key);
      rows = {max(rows.begin, clip(chunk_begin, past_all)),
              min(rows.end, clip(chunk_begin + params_.chunk, past_all))};
    }
    return rows;
  }

  ATTNJIT_INLINE int earliest(int query) const { return by_position() ? 0 : query; }
  ATTNJIT_INLINE int latest(int query) const { return by_position() ? sequence_.q_len - 1 : query; }
  ATTNJIT_INLINE int tree_begin() const { return max(sequence_.kv_len - sequence_.q_len, 0); }

  template <class Layout, class IsHidden>
  ATTNJIT_INLINE static void hide(Fragment<Layout>& s, int r, IsHidden is_hidden) {
    s.for_row(r, [&](float& score, int j) {
      if (is_hidden(Layout::column(j))) score = -infinity;
    });
  }

  template <class Integer>
  ATTNJIT_INLINE static int clip(Integer index, int end) {
    return static_cast<int>(index < 0 ? 0 : min<Integer>(index, end));
  }

  ATTNJIT_INLINE int clip(auto key) const { return clip(key, sequence_.kv_len); }

  ATTNJIT_INLINE u32 place_in_chunk(int position) const {
    const u32 chunk = params_.chunk;
    return (static_cast<u32>(position % params_.chunk + params_.chunk) + params_.chunk_phase) %
           chunk;
  }

  const MaskParams& params_;
  Sequence sequence_;
};

}  // namespace attnjit::device
