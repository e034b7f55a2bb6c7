// Deals tiles of query rows to thread blocks. The schedule is static: it needs no counter, so a
// launch needs no workspace and no memset.
#pragma once

#include "attention/mask.hpp"

namespace attnjit::device {

struct Tile {
  Sequence sequence;
  int head;
  int kv_head;
  int first_query;
  BlockList blocks;
};

template <class Traits>
class Scheduler {
 public:
  ATTNJIT_INLINE explicit Scheduler(const ForwardParams& params) : params_(params) {}

  /// The tile that a persistent worker takes in a round; it is done once that is past the last.
  /// Odd rounds deal backwards, which evens out tiles of steadily rising or falling cost.
  ATTNJIT_INLINE static int deal(int round, int worker, int workers) {
    return round * workers + (round % 2 == 0 ? worker : workers - 1 - worker);
  }

  /// Heads go in sections whose K and V fit the L2 cache together. Inside a section tiles are
  /// sorted by position, and so by cost. Sections sort up and down in turn, so that cost never
  /// jumps, and the last one ends on its cheapest tiles.
  ATTNJIT_INLINE Tile tile(int index) const {
    const ScheduleParams& schedule = params_.schedule;
    const int all_heads = params_.batch * params_.heads;
    const int tiles_per_section = schedule.heads_per_section * schedule.tiles_per_head;
    const int section = index / tiles_per_section;
    const int rank = index % tiles_per_section;
    const int first_head = section * schedule.heads_per_section;
    const int width = min(schedule.heads_per_section, all_heads - first_head);
    const bool falling = (ceil_div(all_heads, schedule.heads_per_section) - section) % 2 == 1;
    const int position = falling ? schedule.tiles_per_head - 1 - rank / width : rank / width;
    const int flat_head = first_head + rank % width;
    return make_tile(flat_head / params_.heads, flat_head % params_.heads, position);
  }

 private:
  ATTNJIT_INLINE Tile make_tile(int batch, int head, int position) const {
    const Sequence sequence = Sequence::at(params_, batch);
    const int first = position * Traits::tile_rows;
    const Interval queries{first, min(first + Traits::tile_rows, sequence.q_len)};
    return {sequence, head, head / params_.group, first, Mask<Traits>(sequence).blocks(queries)};
  }

  const ForwardParams& params_;
};

}  // namespace attnjit::device
