// The classes of shape that call for tiles of their own, in the families that use matrix units.
#pragma once

#include <optional>

#include "resolve/packing.hpp"

namespace attnjit {

enum class ShapeClass : std::uint8_t {
  plain,
  large,   ///< It fills the GPU with tiles of 192 rows; with FP8 weights, the keys for blocks of
           ///< 256.
  narrow,  ///< Each query sees few keys.
  split,   ///< It has few queries,
  slim,    ///< and they fit 16 rows.
};
inline constexpr std::array all_shapes{ShapeClass::plain, ShapeClass::large, ShapeClass::narrow,
                                       ShapeClass::split, ShapeClass::slim};

inline constexpr int slim_rows = 16;

ShapeClass classify(const Call& call, Family family);

/// For a call that is not split: the most queries of its decodes, if they deserve a split kernel of
/// their own.
std::optional<int> separate_decodes(const Call& call, Family family);

}  // namespace attnjit
