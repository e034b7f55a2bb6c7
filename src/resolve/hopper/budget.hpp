// What a plan of the hopper family takes of a multiprocessor.
#pragma once

#include "resolve/hopper/rules.hpp"

namespace attnjit::hopper {

inline constexpr int shared_memory_bytes = 227 * 1024;
inline constexpr int widest_plain = 256;  // Columns of one wgmma, and of one warpgroup's registers.

/// Whether the producer needs few registers.
bool has_plain_schedule(const Spec& spec);

/// Whether the consumers hold little beside their scores and their output.
bool is_bare(const Spec& spec);

/// Whether blocks must be halved, mostly since each score needs a load of its own.
bool is_short_of_registers(const Spec& spec);

/// Whether it can do with the few registers that each of three warpgroups has.
bool can_be_tall(const Spec& spec);

/// Of one block's K and V: as the consumers read them, and of those that are converted as they
/// land.
int stage_bytes(const Spec& spec, const HopperPlan& plan);
int raw_stage_bytes(const Spec& spec, const HopperPlan& plan);

/// Of a whole thread block.
int shared_bytes(const Spec& spec, const HopperPlan& plan);

}  // namespace attnjit::hopper
