// The classes of shape that call for tiles of their own.
#pragma once

#include <optional>

#include "spec/call.hpp"

namespace attnjit {

enum class ShapeClass : std::uint8_t {
  plain,
  large,          ///< There is enough work for the family's largest tiles.
  tall,           ///< The heads are narrow, and there is enough work for still taller tiles.
  tall_split,     ///< Those tiles, or those of fp32, would leave SMs idle, so their keys are split.
  narrow,         ///< Each query sees few keys, or a block mask has small cells.
  split_kv,       ///< There are too few queries to fill the GPU, so the keys are split.
  few_rows,       ///< The keys are split, and a GQA group's queries fit `few_rows` rows.
  some_rows,      ///< As `few_rows`, for twice as many.
  paired_heads,   ///< As `few_rows`, for the groups of two KV heads that share a cache line.
  widened,        ///< So many queries see each 8-bit key that K and V are widened first.
  widened_large,  ///< The call is both `widened` and `large`.
  transposed,     ///< So many queries see each key that an FP8 V is transposed first.
  staged_bias,    ///< The bias lies so that it can go through shared memory.
  staged_large,   ///< The call is both `staged_bias` and `large`.
  scanned,        ///< A mask of the keys alone is so short that each tile can read it.
  scanned_large,  ///< The call is both `scanned` and `large`.
  scanned_tall,   ///< The call is both `scanned` and `tall`.
  invariant,      ///< Any batch-invariant call. It takes the tiles of `plain`.
};
inline constexpr std::array all_shapes{
    ShapeClass::plain,         ShapeClass::large,         ShapeClass::narrow,
    ShapeClass::split_kv,      ShapeClass::few_rows,      ShapeClass::paired_heads,
    ShapeClass::widened,       ShapeClass::widened_large, ShapeClass::staged_bias,
    ShapeClass::staged_large,  ShapeClass::tall,          ShapeClass::tall_split,
    ShapeClass::transposed,    ShapeClass::some_rows,     ShapeClass::scanned,
    ShapeClass::scanned_large, ShapeClass::scanned_tall,  ShapeClass::invariant};

inline constexpr int few_rows = 16;

/// The blocks of the forward kernels for one block. CLIP's prompts have 77 keys. No backward
/// kernel's block is larger than the last.
inline constexpr std::array one_block_keys{80, 96, 128};

constexpr bool has_few_rows(ShapeClass shape) {
  return shape == ShapeClass::few_rows || shape == ShapeClass::paired_heads;
}

constexpr bool splits_kv(ShapeClass shape) {
  return shape == ShapeClass::split_kv || shape == ShapeClass::some_rows || has_few_rows(shape);
}

/// With key lists a tile has one query, so all calls are shaped as decode.
constexpr bool may_have_shape(const Spec& spec, ShapeClass shape) {
  return !spec.key_indices || (splits_kv(shape) && shape != ShapeClass::paired_heads);
}

constexpr bool is_widened(ShapeClass shape) {
  return shape == ShapeClass::widened || shape == ShapeClass::widened_large;
}

constexpr bool is_staged(ShapeClass shape) {
  return shape == ShapeClass::staged_bias || shape == ShapeClass::staged_large;
}

constexpr bool is_scanned(ShapeClass shape) {
  return shape == ShapeClass::scanned || shape == ShapeClass::scanned_large ||
         shape == ShapeClass::scanned_tall;
}

inline constexpr std::string_view split_kv_reason =
    "few queries are bound by memory, so their keys are split evenly over the GPU";

// The rules that the families with split-KV share.

/// The `large`, `widened`, `transposed`, `some_rows`, `paired_heads`, `staged` and `scanned`
/// classes are left for the family to find.
ShapeClass classify_shape(const Call& call);

/// Whether a causal mask gives a sequence's last tiles far more keys than its first.
bool has_growing_tiles(const Call& call);

/// The most queries of a sequence in the class `split_kv` or `few_rows`, for a GQA group this
/// large.
int max_decode_queries(int group, ShapeClass shape);

/// Whether a batch with prefill in it may have so many decodes that they pay for more launches.
bool may_have_many_decodes(const Call& call);

/// A mask of booleans costs next to nothing in a kernel that makes no block mask of it.
inline Spec without_bool_mask(Spec spec) {
  spec.bool_mask = false;
  return spec;
}

/// The same spec, for a kernel that only the planning kernel can give tiles. A kernel that reads
/// lengths on the device serves the calls that have them on the host too.
Spec planned_spec(Spec spec);

}  // namespace attnjit
