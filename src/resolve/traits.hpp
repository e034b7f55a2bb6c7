#pragma once

#include <compare>
#include <string>
#include <vector>

#include "spec/spec.hpp"
#include "spec/target.hpp"

namespace attnjit {

/// The choices in the Hopper main loop.
struct HopperPlan {
  int warpgroups = 0;  ///< Consumers, with 64 queries each.
  int block_keys = 0;
  int q_stages = 0;
  int kv_stages = 0;
  bool take_turns = false;  ///< Warpgroups start their products in a fixed order.
  bool split = false;       ///< A tile's keys may be divided among thread blocks.

  auto operator<=>(const HopperPlan&) const = default;
};

/// What a kernel does. Its name is that of its header and its function.
enum class Stage : std::uint8_t { forward, merge };

inline constexpr auto stage_names =
    make_names<Stage>({{"forward", Stage::forward}, {"merge", Stage::merge}});

/// Everything that shapes one kernel.
struct Traits {
  Spec spec;
  Target target;
  Family family = Family::simt;
  Stage stage = Stage::forward;
  int tile_rows = 0;     ///< Queries in a tile.
  int tile_columns = 0;  ///< Output columns in a tile.
  int block_keys = 0;    ///< Keys in a step of the main loop.
  int threads = 0;
  int shared_bytes = 0;
  HopperPlan hopper;
  int producer_registers = 0;
  int consumer_registers = 0;

  auto operator<=>(const Traits&) const = default;
};

/// Such as "attnjit_hopper_bf16_d128_causal_128x128". It is the kernel's symbol, and shows in
/// profiles.
std::string kernel_name(const Traits& traits);

struct Constant {
  std::string_view name;
  int value;
  bool is_flag = false;

  std::string text() const;
};

/// The traits under the names that the templates use.
std::vector<Constant> constants(const Traits& traits);

}  // namespace attnjit
