// The schedule of decode, where tiles are few or very unequal. All tiles' key blocks are laid end
// to end, and each worker takes an equal stretch. Only its first and last tile can be shared.
#pragma once

#include "attention/schedule/tiling.hpp"
#include "attention/schedule/walk.hpp"

namespace attnjit::device {

template <class Traits, LaneGroup Lanes>
class SplitSchedule {
 public:
  ATTNJIT_INLINE SplitSchedule(const ForwardParams& params, int worker, int workers)
      : tiling_(params), walk_(params), worker_(worker) {
    const int total = walk_.total([&](const Sequence& sequence) { return weigh(sequence); });
    // Where nothing will merge, the sequences are equal and shares are whole tiles.
    const int grain = params.workspace.records == nullptr ? all_blocks(walk_.sequence(0)).count : 1;
    share_ = ceil_div(ceil_div(total, workers), grain) * grain;
    next_ = worker * share_;
    end_ = min(next_ + share_, total);
  }

  ATTNJIT_INLINE Tile next() {
    if (next_ >= end_) return {};
    const auto place = walk_.find(next_, [&](const Sequence& sequence) { return weigh(sequence); });
    const Sequence sequence = walk_.sequence(place.sequence);
    const BlockList blocks = all_blocks(sequence);
    const int positions = tiling_.positions(sequence.q_rows);
    const int number = place.unit / blocks.count;
    const int first_step = place.unit % blocks.count;
    const int steps = min(blocks.count - first_step, end_ - next_);

    Tile tile = tiling_.tile(sequence, number / positions, number % positions);
    tile.blocks = blocks.slice(first_step, steps);
    if (steps < blocks.count) {
      const int begin = next_ - first_step;
      const int first_worker = begin / share_;
      const int last_worker = (begin + blocks.count - 1) / share_;
      tile.split = {last_worker - first_worker + 1, worker_ - first_worker,
                    2 * first_worker + (begin % share_ == 0 ? 0 : 1)};
    }
    next_ += steps;
    return tile;
  }

 private:
  /// With few queries, every tile of a sequence visits the same blocks.
  ATTNJIT_INLINE BlockList all_blocks(const Sequence& sequence) const {
    return tiling_.blocks(sequence, {0, sequence.q_len});
  }

  ATTNJIT_INLINE int weigh(const Sequence& sequence) const {
    return tiling_.packs() * tiling_.positions(sequence.q_rows) * all_blocks(sequence).count;
  }

  Tiling<Traits> tiling_;
  Walk<Traits, Lanes> walk_;
  int worker_;
  int share_;
  int next_;
  int end_;
};

}  // namespace attnjit::device
