#include "resolve/resolve.hpp"

#include <algorithm>

#include "families/common/kernels.hpp"
#include "resolve/steps.hpp"

namespace attnjit {
namespace {

/// Null unless a tuning file has tiles for the call.
const Traits* find_tuned(const Call& call, Target target, const Forced& forced, ShapeClass shape) {
  if (forced.tuned.empty()) return nullptr;
  const auto of_spec = forced.tuned.find({target, call.spec});
  if (of_spec == forced.tuned.end()) return nullptr;
  const auto found = of_spec->second.find({Workload::of(call).bucket(), shape});
  return found == of_spec->second.end() ? nullptr : &found->second;
}

Pick pick_forward(const Call& call, const FamilyChoice& choice, const Forced& forced) {
  const KernelFamily& family = choice.family;
  // A batch-invariant call has one plan, so that a row's sums never depend on the rest of the
  // batch.
  const ShapeClass shape = call.batch_invariant ? ShapeClass::invariant : family.classify(call);
  Pick pick = family.forward(call.spec, choice.platform, shape, call.has_values_in_keys());
  if (!family.is_tunable()) {
    if (forced.family) pick.reason = "the family is forced";
  } else if (!call.batch_invariant && !pick.traits.values_in_keys) {
    if (const Traits* tuned = find_tuned(call, choice.platform.target, forced, shape))
      pick = {*tuned, "the tuning file chose this plan for the shape"};
  }
  // A workspace that was sized for fewer keys only costs the call its widened copy.
  if (pick.traits.widened_first && !fits_given_workspace(call, pick.traits))
    return family.forward(call.spec, choice.platform, ShapeClass::plain, false);
  return pick;
}

/// Gives the sequences that the device may leave in 8 bits a kernel that reads them so.
void add_unwidened_pass(const Call& call, const FamilyChoice& choice, Resolution& resolution) {
  if (!resolution.traits().widened_first || common::widens_every_sequence(call)) return;
  Pick pick = choice.family.forward(call.spec, choice.platform, ShapeClass::plain, false);
  pick.traits.traced = call.is_traced();
  const Tiles tiles = cut_tiles(call, pick.traits.tile_rows);
  resolution.passes.push_back({.traits = std::move(pick.traits), .tiles = tiles, .number = 2});
}

/// Gives the decodes of a mixed batch a split-KV kernel of their own, if they deserve one.
void add_decode_pass(const Call& call, const FamilyChoice& choice, Resolution& resolution) {
  if (call.batch_invariant || resolution.traits().split_kv) return;
  const std::optional<ShapeClass> shape = choice.family.separate_decodes(call);
  if (!shape) return;
  const int queries = max_decode_queries(call.group(), *shape);
  Pick pick = choice.family.forward(call.spec, choice.platform, *shape, call.has_values_in_keys());
  pick.traits.traced = call.is_traced();
  const Tiles tiles = cut_tiles(call, pick.traits.tile_rows, queries);
  resolution.passes[resolution.passes.size() - 1].min_q_rows = queries + 1;
  resolution.passes.push_back(
      {.traits = std::move(pick.traits), .tiles = tiles, .max_q_rows = queries, .number = 1});
}

Resolution in_one_pass(const Call& call, Pick&& pick, const Tiles& tiles, FamilyChoice& choice) {
  require_countable("q.shape", tiles.count);
  pick.traits.traced = call.is_traced();
  Resolution resolution;
  resolution.reason = pick.reason;
  resolution.obstacle = std::move(choice.obstacle);
  resolution.passes.push_back({std::move(pick).traits, tiles});
  return resolution;
}

}  // namespace

Resolution resolve(const Call& call, Target target, const Forced& forced) {
  require_on_target(call.spec, target);
  const std::array matrices{&call.q, &call.k, &call.v, &call.out};
  // A Q of two tensors suits any family, since a step joins them where the kernel cannot read them.
  FamilyChoice choice =
      choose_family(call, std::span(matrices).subspan(call.q_rope.given() ? 1 : 0), target, forced);
  Pick pick = pick_forward(call, choice, forced);
  const Tiles tiles =
      cut_tiles(call, pick.traits.tile_rows, call.batch.max_q, pick.traits.tile_kv_heads);
  Resolution resolution = in_one_pass(call, std::move(pick), tiles, choice);
  add_unwidened_pass(call, choice, resolution);
  add_decode_pass(call, choice, resolution);
  return resolution;
}

Resolution resolve(const BackwardCall& call, Target target, const Forced& forced) {
  const Call& forward = call.forward;
  FamilyChoice choice = choose_family(forward, call.matrices(), target, forced);
  Pick pick = choice.family.backward(forward.spec, choice.platform);
  const Tiles tiles = cut_backward_tiles(forward, pick.traits.tile_rows);
  Resolution resolution = in_one_pass(forward, std::move(pick), tiles, choice);
  require_countable("k.shape", count_key_tiles(forward, resolution.traits().block_keys));
  return resolution;
}

Traits usual_kernel(const Spec& spec, Target target, ShapeClass shape, const Forced& forced) {
  const FamilyChoice choice = choose_family(spec, target, forced);
  return choice.family.forward(spec, choice.platform, shape, false).traits;
}

std::vector<Traits> list_main_kernels(const Spec& spec, Target target, const Forced& forced) {
  std::vector<Traits> kernels;
  const auto add = [&](const Traits& traits) {
    if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
  };
  for (const auto& [family, platform, obstacle] : list_families(spec, target, forced)) {
    if (spec.backward) {
      add(family.backward(spec, platform).traits);
      continue;
    }
    for (const ShapeClass shape : all_shapes) {
      for (const bool values_in_keys : {false, spec.v_head_dim <= spec.head_dim})
        add(family.forward(spec, platform, shape, values_in_keys).traits);
    }
    const auto tuned = forced.tuned.find({target, spec});
    if (!family.is_tunable() || tuned == forced.tuned.end()) continue;
    for (const auto& entry : tuned->second) add(entry.second);
  }
  return kernels;
}

}  // namespace attnjit
