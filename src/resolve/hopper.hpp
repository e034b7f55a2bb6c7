// The rules of the hopper family: what it takes, and with which tiles.
#pragma once

#include <optional>

#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit::hopper {

/// The class of a call's shape: whether it has the rows to fill tiles of 192 queries.
enum class Rows : std::uint8_t { few, many };
inline constexpr std::array all_rows{Rows::few, Rows::many};

/// Why the family cannot serve a spec or a call, if it cannot. Nothing is formatted if it can.
std::optional<Error> obstacle(const Spec& spec, Target target);
std::optional<Error> obstacle(const Call& call, Target target);

Rows classify(const Call& call);

struct Rule {
  HopperPlan plan;
  std::string_view reason;
};

Rule rule(const Spec& spec, Rows rows);

Traits traits(const Spec& spec, Target target, const HopperPlan& plan);

}  // namespace attnjit::hopper
