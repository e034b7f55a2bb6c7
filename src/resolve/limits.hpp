// What the hopper and warp families cannot take. Nothing is formatted for what they can.
#pragma once

#include <optional>

#include "spec/backward_call.hpp"

namespace attnjit {

std::optional<Error> obstacle(Family family, const Spec& spec, Target target);
std::optional<Error> obstacle(Family family, const Call& call, Target target);
std::optional<Error> obstacle(Family family, const BackwardCall& call, Target target);

}  // namespace attnjit
