// The rules of the hopper family: what it takes, and with which tiles.
#pragma once

#include <optional>

#include "resolve/packing.hpp"
#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit::hopper {

/// The classes of shape that call for tiles of their own.
enum class Shape : std::uint8_t {
  plain,
  large,   ///< It has the rows to fill tiles of 192; with FP8 weights, the keys for blocks of 256.
  narrow,  ///< Each query sees few keys.
  split,   ///< It has few queries,
  slim,    ///< and they fit 16 rows.
};
inline constexpr std::array all_shapes{Shape::plain, Shape::large, Shape::narrow, Shape::split,
                                       Shape::slim};

inline constexpr int warpgroup_rows = 64;
inline constexpr int slim_rows = 16;
inline constexpr int merge_threads = 192;

/// Whether it takes two warpgroups to hold a tile of 64 rows.
bool is_wide(const Spec& spec);

/// Whether its prefill rounds the weights to FP8, and so runs both products in 8 bits.
bool has_fp8_weights(const Spec& spec);

/// Why the family cannot serve a spec or a call, if it cannot. Nothing is formatted if it can.
std::optional<Error> obstacle(const Spec& spec, Target target);
std::optional<Error> obstacle(const Call& call, Target target);

/// Whether the blocks of an unsplit kernel draw their tiles from a counter.
inline bool draws_tiles(const Spec& spec) {
  return spec.layout != Layout::dense || spec.is_sparse();
}

Shape classify(const Call& call);

/// For a call that is not split: the tiles of its decodes, if they deserve a split kernel of their
/// own.
std::optional<Tiles> separate_decodes(const Call& call);

struct Rule {
  HopperPlan plan;
  std::string_view reason;
};

Rule rule(const Spec& spec, Shape shape, bool values_in_keys);

Traits traits(const Spec& spec, Target target, const HopperPlan& plan);

/// Of the kernel that follows a split one. Specs that differ only in features share it.
Traits merge_traits(const Spec& spec, Target target);

}  // namespace attnjit::hopper
