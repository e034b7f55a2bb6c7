// How a call's queries, heads and keys fill tiles.
#pragma once

#include "abi/forward.hpp"
#include "spec/call.hpp"

namespace attnjit {

struct Tiles {
  device::GqaPacking packing;
  int head_packs;      ///< Tiles that together cover all heads of the same queries.
  std::int64_t count;  ///< Exact for sequences of one length; else an upper bound.
  int max_q;
  int kv_heads = 1;  ///< In a tile.
};

/// Throws `unsupported` for more tiles than a schedule can count.
void require_countable(std::string_view field, std::int64_t tiles);

/// Packs the heads of a GQA group into forward tiles, for sequences of up to `max_q` queries.
/// With two `kv_heads`, it takes neighbouring groups for one.
Tiles cut_tiles(const Call& call, int tile_rows, int max_q, int kv_heads = 1);

inline Tiles cut_tiles(const Call& call, int tile_rows) {
  return cut_tiles(call, tile_rows, call.batch.max_q);
}

/// The backward pass's tiles of queries, each of which has one head.
Tiles cut_backward_tiles(const Call& call, int tile_rows);

/// The backward pass's tiles of keys: exact for sequences of one length, else an upper bound.
std::int64_t count_key_tiles(const Call& call, int block_keys);

}  // namespace attnjit
