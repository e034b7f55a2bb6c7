// What a forward plan of the hopper family takes of an SM's registers and shared memory.
#pragma once

#include "families/shapes.hpp"
#include "families/traits.hpp"
#include "spec/demands.hpp"

namespace attnjit::hopper {

inline constexpr int shared_memory_bytes = 227 * 1024;
inline constexpr int warpgroup_threads = 128;

/// What wgmma multiplies, and which tensors must be rewritten in shared memory to become that.
struct Operands {
  DType qk;
  DType pv;
  bool converts_keys;
  bool converts_values;

  static Operands of(const Spec& spec, const ForwardPlan& plan);
};

/// What each thread of a warpgroup gets by `setmaxnreg`.
struct Registers {
  int consumer = 0;
  int follower = 0;  ///< The second consumer of a wide head.
  int producer = 0;
  int converter = 0;

  static Registers of(const Spec& spec, const ForwardPlan& plan);
};

/// What the features ask of a kernel with this plan.
inline Demands demands_of(const Spec& spec, const ForwardPlan& plan) {
  return Demands::of(plan.scans_keys ? without_bool_mask(spec) : spec);
}

/// Whether the tiles and their blocks follow from so little that the producer needs few registers.
inline bool has_plain_schedule(const Demands& demands) {
  return !demands.uneven_tiles && !demands.windowed && !demands.key_lists;
}

/// Whether a kernel for lengths on the device can also deal out whole tiles by itself, with no
/// plan.
bool can_go_unplanned(const Traits& traits);

/// Whether blocks must be halved to leave registers for the features.
bool is_short_of_registers(const Spec& spec, const Demands& demands);

/// Whether the consumers can do with the few registers that each of three warpgroups has, or of
/// four.
bool fits_three_warpgroups(const Spec& spec, const Demands& demands);
bool fits_four_warpgroups(const Spec& spec, const Demands& demands);

/// Whether prefill rounds P to FP8, and so runs both products in 8 bits.
bool has_fp8_p(const Spec& spec, const Demands& demands);

/// Whether such prefill can take the loop that reads a transposed copy of V.
bool can_transpose_first(const Spec& spec, const Demands& demands);

/// Whether prefill has a kernel that reads an 8-bit K and V from a copy in the dtype of Q.
bool can_widen_first(const Spec& spec, const Demands& demands);

/// Whether decode has a kernel that reads two neighbouring KV heads as one row.
bool can_pair_heads(const Spec& spec, const Demands& demands);

/// Whether the MLA loop takes the calls whose V lies in K.
bool suits_mla_loop(const Spec& spec, const Demands& demands);

/// Whether prefill has a kernel that reads the bias from shared memory.
bool can_stage_bias(const Spec& spec);

/// Whether prefill has kernels for a `bool_mask` of the keys alone.
bool can_scan_keys(const Spec& spec);

/// Whether a kernel that does not stage its bias loads it into registers, a block ahead.
bool fetches_bias(const Spec& spec, const ForwardPlan& plan);

/// The shared memory of one block's K and V and any staged bias, as the consumers read them.
int stage_bytes(const Spec& spec, const ForwardPlan& plan);

/// The shared memory of one block's 8-bit K and V, which wait there to be converted.
int raw_stage_bytes(const Spec& spec, const ForwardPlan& plan);

/// The shared memory of one block's scales, which a raw stage counts too.
int scale_stage_bytes(const Spec& spec, const ForwardPlan& plan);

/// The shared memory of a whole CTA. A kernel does not compile if this promises too little.
int shared_bytes(const Spec& spec, const ForwardPlan& plan);

/// What a thread keeps of an O of these columns between two chunks, with its rows' denominators.
inline int subtotal_floats(int columns) { return columns / 2 + 4; }

Traits forward_traits(const Spec& spec, const Demands& demands, Target target,
                      const ForwardPlan& plan);

}  // namespace attnjit::hopper
