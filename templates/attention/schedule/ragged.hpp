// Numbers the whole tiles of a batch with no plan, for the kernels that never split keys.
#pragma once

#include "attention/schedule/batch_cursor.hpp"
#include "attention/schedule/sections.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

/// Sequences of one length share their sections.
template <class Traits, LaneGroup Lanes, class Tiles = Tiling<Traits>>
class RaggedSchedule {
 public:
  ATTNJIT_INLINE explicit RaggedSchedule(const ForwardParams& params)
      : tiling_(params), sequences_(params), cursor_(params) {}

  /// `number` may not fall from one call to the next.
  ATTNJIT_INLINE Tile tile(int number) {
    if constexpr (Traits::device_lengths) {
      const auto place = cursor_.find(number, [&](const Sequence& sequence) {
        return tiling_.packs() * tiling_.m_blocks(sequence.q_rows);
      });
      if (place.unit < 0) return {};
      const auto [pack, m_block] = locate(place.unit, place.sequence, tiling_.packs(), 0);
      return tiling_.tile(place.sequence, pack, m_block);
    } else {
      const int packs = sequences_.count() * tiling_.packs();
      if (number >= packs * tiling_.m_blocks(sequences_[0].q_rows)) return {};
      // Nothing follows the last section to level it, so it gets more tiles.
      const auto [pack, m_block] = locate(number, sequences_[0], packs, 2);
      return tiling_.tile(sequences_[pack / tiling_.packs()], pack % tiling_.packs(), m_block);
    }
  }

 private:
  ATTNJIT_INLINE TilePlace locate(int unit, const Sequence& sequence, int packs, int joined) const {
    return place_in_sections<Traits>(unit, {packs, tiling_.m_blocks(sequence.q_rows)},
                                     sequence.kv_len, joined);
  }

  Tiles tiling_;
  Sequences<Traits> sequences_;
  BatchCursor<Traits, Lanes> cursor_;
};

}  // namespace attnjit::device
