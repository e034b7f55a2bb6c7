// Masks S in a tile whose rows each see one interval of keys. It holds those intervals in
// registers, and takes one instruction for each score, where comparing takes two or three.
#pragma once

#include "attention/tile_mask.hpp"

namespace attnjit::device::hopper {

/// Block-sparse and FP8 kernels could use a BandMask too, but lack the registers.
template <class Traits, class Layout>
concept HasBands = !Traits::leading_keys && !Traits::tree && !Traits::sparse &&
                   !is_quantised<typename Traits::PvOperand> && Layout::slots <= 32 &&
                   requires { Layout::slots_before(0); };

template <class Traits, FragmentLayout Layout>
class BandMask : public TileMask<Traits, Layout> {
 public:
  using TileMask<Traits, Layout>::TileMask;

  ATTNJIT_INLINE void enter(const Tile& tile) {
    const ForwardParams& params = this->params_;
    const Mask<Traits> mask(params.mask, tile.sequence);
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const Interval band = mask.visible(lane_row<Layout>(params, tile, r).query()).band;
      slots_[r] = {Layout::slots_before(band.begin - Layout::first_column()),
                   Layout::slots_before(band.end - Layout::first_column())};
    }
  }

  ATTNJIT_INLINE void apply_edges(const Tile& /*tile*/, int block, Fragment<Layout>& s) const {
    const auto below = [&](int slot) {
      return static_cast<u32>((u64{1} << clamp(slot - block * Layout::slots, 0, 32)) - 1);
    };
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const u32 kept = below(slots_[r].end) & (Traits::local ? ~below(slots_[r].begin) : ~0U);
      s.for_row(r, [&](float& score, int j) {
        if ((kept & 1U << j) == 0) score = -infinity;
      });
    }
  }

 private:
  Interval slots_[Layout::rows];  ///< The slots that each row sees, counted through all blocks.
};

}  // namespace attnjit::device::hopper
