#pragma once

#include <compare>
#include <optional>
#include <string>

#include "families/registry.hpp"
#include "spec/spec.hpp"
#include "spec/target.hpp"

namespace attnjit {

/// What a kernel does. The first two are the main kernels, and the rest are helpers.
enum class KernelKind : std::uint8_t {
  forward,
  backward,
  backward_preprocess,
  backward_postprocess,
  dq_product,
  sum_dkv,
  sink_gradient,
  plan,
  merge,
  derive_block_mask,
  evaluate_mask,
  reset,
  append,
  find_reaches,
  repack,
  quantize,
  widen_kv,
  transpose_v,
  merge_states,
  convert
};

/// Everything that shapes one kernel. It is the key under which a loaded kernel is found.
struct Traits {
  Spec spec;
  Target target;
  KernelKind kind = KernelKind::forward;
  int tile_rows = 0;     ///< Queries in a tile.
  int tile_columns = 0;  ///< Columns of O that a group of threads holds at a time.
  int block_keys = 0;    ///< Keys in a step of the main loop.
  int mask_loads = 1;    ///< Keys for which a lane reads element masks at a time.
  int threads = 0;
  int min_ctas_per_sm = 1;  ///< The compiler must leave an SM the registers for this many.
  int shared_bytes = 0;
  bool split_kv = false;          ///< The tiles are for decode, so even a dense batch is split.
  bool values_in_keys = false;    ///< V is the first columns of K, and is loaded with it.
  bool dynamic_schedule = false;  ///< CTAs draw their tiles from a counter, which must start at 0.
  bool skips_blocks = false;      ///< Some rows pass over the blocks that only later rows see.
  bool reads_mask_bits = false;   ///< It can take element masks from `evaluate_mask`.
  bool one_block = false;         ///< It serves only sequences whose keys fit one block.
  bool scans_keys = false;        ///< It reads a mask of the keys alone for each tile.
  bool widened_first = false;     ///< It reads a 16-bit copy of an 8-bit K and V, in the workspace.
  int tile_kv_heads = 1;  ///< The neighbouring KV heads whose GQA groups share a tile: 1 or 2.
  bool batch_invariant = false;  ///< Keys go in chunks at fixed positions, merged in a fixed order.
  int output_threads = 0;        ///< The threads that hold O, in a family that splits keys.
  int subtotal_floats = 0;       ///< The room that each needs for a subtotal of such chunks.
  int max_sum_steps = 0;         ///< Set in a backward kernel that splits the sums of dK and dV.
  bool stores_ds = false;        ///< It leaves dS in the workspace, and another kernel makes dQ.
  bool exact_maths = false;      ///< It takes none of the shortcuts that cost the last bits.
  bool traced = false;           ///< It notes when and where each tile runs.
  Plan plan{};                   // NOLINT(readability-redundant-member-init)

  /// Empty for the helpers that all families share.
  std::optional<Family> family() const;

  bool reads_pages() const { return spec.layout == Layout::paged && !widened_first; }

  /// Whether it follows a block mask, given or derived.
  bool has_block_mask() const { return spec.is_sparse() && !one_block && !scans_keys; }

  bool is_main() const { return kind == KernelKind::forward || kind == KernelKind::backward; }

  /// Whether a planning kernel deals out the tiles, and splits those that are too long.
  bool is_planned() const { return dynamic_schedule && spec.layout != Layout::dense; }

  bool splits_sums() const { return max_sum_steps > 0; }

  bool writes_partials() const { return split_kv || is_planned(); }

  auto operator<=>(const Traits&) const = default;
};

/// A kernel is the function `folder::name`, in templates/kernels/folder/name.hpp.
struct KernelTemplate {
  std::string_view folder;
  std::string_view name;
};

KernelTemplate template_of(const Traits& traits);

/// Such as "attnjit_hopper_bf16_d128_causal_128x128". It is the kernel's symbol, and shows in
/// profiles.
std::string kernel_name(const Traits& traits);

}  // namespace attnjit
