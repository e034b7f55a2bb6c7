#pragma once

#include <compare>

namespace attnjit {
class KernelFamily;
}

namespace attnjit::hopper {

/// Persistent, warp-specialised kernels for sm_90a, on TMA and wgmma.
const KernelFamily& family();

/// The choices in the forward main loops.
struct ForwardPlan {
  static constexpr auto family = hopper::family;

  int warpgroups = 0;  ///< The consumers, with 64 rows each in the usual loop.
  int block_keys = 0;
  int q_stages = 0;
  int kv_stages = 0;
  bool ping_pong = false;       ///< Warpgroups start their products in a fixed order.
  bool split_kv = false;        ///< The tiles are for decode.
  bool wide_head = false;       ///< Two warpgroups share 64 rows, and divide the columns of O.
  bool values_in_keys = false;  ///< V is the first columns of K, and is loaded with it.
  bool two_level = false;  ///< P is FP8, and each block's product is added to O in fp32 afterwards.
  bool sliced_k = false;   ///< Tiles have 16 rows, and each warp takes a slice of a block's keys.
  int raw_stages = 0;      ///< Blocks of 8-bit K and V that can wait to be converted.
  bool converter_warpgroup = false;  ///< A warpgroup converts them, not two warps of the producer.
  bool mla = false;               ///< One warpgroup makes P from a Q in registers, and two hold O.
  int mla_rows = 0;               ///< The rows of that loop's tiles: 16, 32 or 64.
  bool widened_first = false;     ///< An earlier kernel has widened an 8-bit K and V to Q's dtype.
  bool transposed_first = false;  ///< One has transposed an FP8 V, for the loop of long prefill.
  bool paired_heads = false;      ///< A sliced-K tile has two KV heads, which are loaded as one.
  bool one_block = false;         ///< All keys fit one block, and two CTAs share an SM.
  bool scans_keys = false;        ///< The scheduler reads a mask of the keys alone.
  bool stages_bias = false;       ///< TMA loads each block's bias together with its K.
  int kv_swizzle = 128;           ///< The bytes of a row in the tiles that K and V are loaded into.

  auto operator<=>(const ForwardPlan&) const = default;
};

/// The choices in the backward main loop. Q and K are padded to the traits' tile_columns.
struct BackwardPlan {
  static constexpr auto family = hopper::family;

  int value_columns = 0;        ///< What V and dO are padded to.
  int key_stages = 1;           ///< The blocks of K and V that shared memory holds.
  bool staggered = false;       ///< The warpgroups never meet, and make dQ a step late.
  bool ping_pong = false;       ///< They take turns to make S and dP.
  bool loads_ahead = false;     ///< A step's LSE and deltas are loaded before they are needed.
  bool early_dp = true;         ///< The product for dP starts before P is worked out.
  bool early_dv = false;        ///< The product for dV starts before dS is worked out.
  bool overlaps_steps = false;  ///< The next S starts before dK is done.
  bool stages_dq = false;       ///< Each partial dQ goes through shared memory and TMA.
  int consumer_registers = 0;   ///< Of each thread, as are the producer's.
  int producer_registers = 0;

  auto operator<=>(const BackwardPlan&) const = default;
};

/// A helper kernel has no choices, but knows how the main kernel lays out its registers.
struct HelperPlan {
  static constexpr auto family = hopper::family;

  bool staggered = false;  ///< The main kernel is, so its dQ is transposed.

  auto operator<=>(const HelperPlan&) const = default;
};

}  // namespace attnjit::hopper
