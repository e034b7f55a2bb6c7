// The rules of the warp family: the tiles that it takes for a call.
#pragma once

#include "resolve/shapes.hpp"
#include "resolve/warp/hardware.hpp"

namespace attnjit::warp {

/// The most blocks of a split kernel that run on one multiprocessor.
inline constexpr int most_resident = 3;

/// `hardware` is the target's own, unless a test has it stand in for another.
Traits traits(const Spec& spec, Target target, const Hardware& hardware, ShapeClass shape,
              bool values_in_keys);

/// The first few plans that fit a multiprocessor.
std::vector<Traits> alternatives(const Spec& spec, Target target, const Hardware& hardware,
                                 ShapeClass shape);

std::string_view reason(const WarpPlan& plan);

}  // namespace attnjit::warp
