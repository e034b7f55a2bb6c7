#include "spec/demands.hpp"

#include <algorithm>

namespace attnjit {
namespace {

void add_mask_kind(Demands& demands, MaskKind mask) {
  if (mask >= MaskKind::window) {
    demands.windowed = true;
    demands.registers_per_patch += 4;
  }
  if (mask == MaskKind::prefix) {
    demands.two_intervals = demands.holds_state = true;
    demands.one_band = false;
  }
}

void add_tree_mask(Demands& demands) {
  demands.holds_state = demands.heavy_backward = true;
  demands.one_band = false;
  demands.row_terms += 1;
  demands.registers_per_patch += 24;
}

void add_block_mask(Demands& demands) {
  if (!demands.block_list) demands.registers_per_patch += 8;
  demands.block_list = demands.uneven_tiles = demands.holds_state = demands.heavy_backward = true;
  demands.one_band = false;
}

/// The usual kernels follow a block mask for it, which the call derives if it was given none.
void add_element_mask(Demands& demands) {
  add_block_mask(demands);
  if (demands.element_masks == 0) demands.registers_per_patch += 12;
  demands.element_masks += 1;
}

/// A word serves many scores, so this costs little more than its block mask.
void add_packed_mask(Demands& demands) {
  add_block_mask(demands);
  demands.registers_per_patch += 8;
}

void add_mask_mod(Demands& demands) {
  add_element_mask(demands);
  demands.mask_code = demands.user_code = true;
  demands.registers_per_patch += 16;
}

/// The derivative of a function of the scores needs them as they were before it.
void add_score_copy(Demands& demands) {
  demands.score_copies += 1;
  demands.heavy_backward = true;
}

void add_bias(Demands& demands) {
  add_score_copy(demands);
  demands.holds_state = demands.loads_per_score = true;
}

void add_alibi(Demands& demands) {
  demands.holds_state = true;
  demands.row_terms += 1;
  demands.registers_per_patch += 8;
}

void add_score_mod(Demands& demands, const std::vector<ModInputType>& inputs) {
  add_score_copy(demands);
  demands.holds_state = demands.user_code = true;
  demands.loads_per_score |= std::ranges::any_of(inputs, &ModInputType::rank);
  demands.registers_per_patch += 6;
}

void add_dropout(Demands& demands) {
  demands.random_bits = demands.heavy_backward = true;
  demands.registers_per_patch += 16;
}

void add_key_lists(Demands& demands) {
  demands.key_lists = true;
  demands.registers_per_patch += 16;
}

void add_nothing(Demands& /*demands*/) {}

struct FlagCost {
  bool Spec::* flag;
  void (*add)(Demands& demands);
};

constexpr auto flag_costs = std::to_array<FlagCost>({
    {&Spec::bidirectional_ranges, [](Demands& demands) { demands.loads_bands = true; }},
    {&Spec::softcap, add_score_copy},
    {&Spec::alibi, add_alibi},
    {&Spec::sinks, add_nothing},  // They concern only the epilogue.
    {&Spec::tree_mask, add_tree_mask},
    {&Spec::bit_mask, add_element_mask},
    {&Spec::bool_mask, add_element_mask},
    {&Spec::packed_mask, add_packed_mask},
    {&Spec::block_mask, add_block_mask},
    {&Spec::float_descales, add_nothing},  // See Demands::of.
    {&Spec::dump, [](Demands& demands) { demands.writes_scores = true; }},
    {&Spec::block_descales, [](Demands& demands) { demands.holds_state = true; }},
    {&Spec::fast_softmax, add_nothing},
    {&Spec::dropout, add_dropout},
    {&Spec::key_indices, add_key_lists},
    {&Spec::key_blocks, [](Demands& demands) { demands.registers_per_patch += 4; }},
    {&Spec::extra_key_indices, [](Demands& demands) { demands.registers_per_patch += 8; }},
    {&Spec::max_scores, add_nothing},  // They come from what the softmax keeps anyway.
    {&Spec::backward, add_nothing},    // It selects other kernels.
});

constexpr bool has_cost(const SpecFlag& flag) {
  return std::ranges::count(flag_costs, flag.member, &FlagCost::flag) == 1;
}

static_assert(std::ranges::all_of(spec_flags, has_cost),
              "each flag of Spec needs a row in flag_costs, even one that costs nothing");

}  // namespace

Demands Demands::of(const Spec& spec) {
  Demands demands{.uneven_tiles = spec.layout != Layout::dense,
                  .wide_head = std::max(spec.head_dim, spec.v_head_dim) > 256};
  add_mask_kind(demands, spec.mask);
#pragma GCC unroll 32  // Every call comes here, and this leaves one test of each flag.
  for (const FlagCost& cost : flag_costs) {
    if (spec.*cost.flag) cost.add(demands);
  }
  if (spec.bias) add_bias(demands);
  if (!spec.mods.mask.empty()) add_mask_mod(demands);
  if (!spec.mods.score.empty()) add_score_mod(demands, spec.mods.inputs);
  if (spec.has_descales()) demands.registers_per_patch += 4;
  return demands;
}

}  // namespace attnjit
