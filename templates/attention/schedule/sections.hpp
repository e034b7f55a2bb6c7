// The order in which tiles are numbered. Head packs go in sections whose K and V fit the L2 cache.
// A section's longest tiles come first, so CTAs that take numbers from a counter finish together.
#pragma once

#include "core/maths.hpp"

namespace attnjit::device {

struct TileGrid {
  int packs, m_blocks;
};

struct TilePlace {
  int pack, m_block;
};

/// Finds a tile among head packs that all have `kv_len` keys. The last `joined` sections make one.
template <class Traits>
ATTNJIT_INLINE TilePlace place_in_sections(int number, TileGrid grid, int kv_len, int joined) {
  constexpr int section_bytes = 24 << 20;  // About half of a large GPU's L2 cache.
  constexpr int section_keys = section_bytes / (2 * (Traits::head_dim + Traits::v_head_dim));
  const auto [packs, m_blocks] = grid;
  if (m_blocks == 1) return {number, 0};
  const int section = clamp(section_keys / max(kv_len, 1), 1, packs);
  const int tail = max(packs - joined * section, 0);
  const bool in_tail = joined > 0 && number >= tail * m_blocks;
  const int first = in_tail ? tail : number / (section * m_blocks) * section;
  const int count = in_tail ? packs - tail : min(section, tail - first);
  const int rank = number - first * m_blocks;
  return {first + rank % count, m_blocks - 1 - rank / count};
}

}  // namespace attnjit::device
