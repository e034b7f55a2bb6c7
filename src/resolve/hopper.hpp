// The rules of the hopper family: what it takes, and with which tiles.
#pragma once

#include <optional>

#include "resolve/traits.hpp"
#include "spec/call.hpp"

namespace attnjit::hopper {

/// The lengths that call for tiles of their own.
enum class Length : std::uint8_t { brief, extended };
inline constexpr std::array all_lengths{Length::brief, Length::extended};

/// Why the family cannot serve a spec or a call, if it cannot. Nothing is formatted if it can.
std::optional<Error> obstacle(const Spec& spec, Target target);
std::optional<Error> obstacle(const Call& call, Target target);

Length classify(const Call& call);

struct Rule {
  HopperPlan plan;
  std::string_view reason;
};

Rule rule(const Spec& spec, Length length);

Traits traits(const Spec& spec, Target target, const HopperPlan& plan);

}  // namespace attnjit::hopper
