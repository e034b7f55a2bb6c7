// Numbers the tiles of sequences whose lengths only the device knows.
#pragma once

#include "attention/schedule/tiling.hpp"
#include "attention/schedule/walk.hpp"

namespace attnjit::device {

/// Sequences go in order. Within one, heads go in sections whose K and V fit the L2 cache, and a
/// section's dearest tiles come first, so workers that draw numbers from a counter end level.
template <class Traits, LaneGroup Lanes>
class RaggedSchedule {
  static constexpr int section_bytes = 24 << 20;
  static constexpr int section_keys = section_bytes / (2 * (Traits::head_dim + Traits::v_head_dim));

 public:
  ATTNJIT_INLINE explicit RaggedSchedule(const ForwardParams& params)
      : tiling_(params), walk_(params) {}

  /// These let a new schedule go on where another stopped.
  ATTNJIT_INLINE Bookmark bookmark() const { return walk_.bookmark(); }
  ATTNJIT_INLINE void skip_to(Bookmark mark) { walk_.skip_to(mark); }

  /// `number` may not fall from one call to the next.
  ATTNJIT_INLINE Tile tile(int number) {
    const auto place = walk_.find(number, [&](const Sequence& sequence) {
      return tiling_.packs() * tiling_.positions(sequence.q_rows);
    });
    if (place.unit < 0) return {};
    const Sequence& sequence = place.sequence;
    const int positions = tiling_.positions(sequence.q_rows);
    const int section = clamp(section_keys / max(sequence.kv_len, 1), 1, tiling_.packs());
    const int first_pack = place.unit / (section * positions) * section;
    const int rank = place.unit - first_pack * positions;
    const int packs = min(section, tiling_.packs() - first_pack);
    return tiling_.tile(sequence, first_pack + rank % packs, positions - 1 - rank / packs);
  }

 private:
  Tiling<Traits> tiling_;
  Walk<Traits, Lanes> walk_;
};

}  // namespace attnjit::device
