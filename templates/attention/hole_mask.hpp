// Hides the scores at the holes of a query's key lists. All of a tile's rows share them.
#pragma once

#include "attention/key_lists.hpp"
#include "attention/lanes.hpp"
#include "attention/tile.hpp"
#include "core/fragment.hpp"

namespace attnjit::device {

/// The lanes look at one of the warp's keys each, and vote. In every layout, a warp's keys are
/// whole runs of sixteen, and adding a lane's first column keeps a slot within its run.
template <class Traits, FragmentLayout Layout, LaneGroup Lanes>
class HoleMask {
  static constexpr int run = 16;
  static constexpr int span = round_up(Layout::column(Layout::slots - 1) + 1, run);
  static constexpr int passes = ceil_div(span, Lanes::width);

 public:
  /// Only starts the loads.
  ATTNJIT_INLINE void fetch(const ForwardParams& params, const Tile& tile, int block) {
    const KeyLists<Traits> lists(params, tile.sequence);
    ATTNJIT_UNROLL
    for (int i = 0; i < passes; ++i) entries_[i] = lists.read_entry(own_key(block, i));
  }

  ATTNJIT_INLINE void apply(const ForwardParams& params, const Tile& tile, int block,
                            Fragment<Layout>& s) const {
    const KeyLists<Traits> lists(params, tile.sequence);
    ATTNJIT_UNROLL
    for (int i = 0; i < passes; ++i) {
      const auto holes = Lanes::votes(lists.slot(own_key(block, i), entries_[i]) == lists.nowhere);
      if (holes == 0) continue;
      const auto own = holes >> Layout::first_column() % run;
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; ++j) {
        if (Layout::column(j) / Lanes::width != i) continue;
        const bool hidden = (own >> Layout::column(j) % Lanes::width & 1) != 0;
        ATTNJIT_UNROLL
        for (int r = 0; r < Layout::rows; ++r) s(r, j) = hidden ? -infinity : s(r, j);
      }
    }
  }

 private:
  ATTNJIT_INLINE static int own_key(int block, int pass) {
    return block * Traits::block_keys + (Layout::first_column() & -run) +
           min(pass * Lanes::width + Lanes::index(), span - 1);
  }

  int entries_[passes];
};

}  // namespace attnjit::device
