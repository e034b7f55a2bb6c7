// The rules of the hopper family: the tiles that it takes for a call.
#pragma once

#include "resolve/shapes.hpp"
#include "resolve/traits.hpp"

namespace attnjit::hopper {

inline constexpr int warpgroup_rows = 64;

/// Whether it takes two warpgroups to hold a tile of 64 rows.
bool is_wide(const Spec& spec);

/// Whether its prefill rounds the weights to FP8, and so runs both products in 8 bits.
bool has_fp8_weights(const Spec& spec);

/// Whether the blocks of an unsplit kernel draw their tiles from a counter.
inline bool draws_tiles(const Spec& spec) {
  return spec.layout != Layout::dense || spec.is_sparse();
}

/// Whether a warpgroup passes over the blocks that only the tile's later rows see.
bool skips_blocks(const Traits& traits);

struct Rule {
  HopperPlan plan;
  std::string_view reason;
};

Rule rule(const Spec& spec, ShapeClass shape, bool values_in_keys);

Traits traits(const Spec& spec, Target target, const HopperPlan& plan);

}  // namespace attnjit::hopper
