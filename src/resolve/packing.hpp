// How a call's queries and heads fill tiles.
#pragma once

#include "abi/forward.hpp"
#include "spec/call.hpp"

namespace attnjit {

struct Tiles {
  device::Packing packing;
  int packs;           ///< Tiles that cover all heads of the same queries.
  std::int64_t count;  ///< Exact for sequences of one length; else an upper bound.
};

Tiles cut_tiles(const Call& call, int tile_rows);

}  // namespace attnjit
