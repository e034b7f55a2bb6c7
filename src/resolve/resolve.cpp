#include "resolve/resolve.hpp"

#include <algorithm>
#include <utility>

#include "families/common/kernels.hpp"
#include "families/split_sums.hpp"
#include "resolve/backward.hpp"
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
  // batch. With key lists, the heads alone give the class, and such a call is only left unsplit.
  const bool has_one_plan = call.batch_invariant && !call.spec.key_indices;
  const ShapeClass shape = has_one_plan ? ShapeClass::invariant : family.classify(call);
  Pick pick = family.forward(call.spec, choice.platform, shape, call.has_values_in_keys());
  if (auto few = pick_for_few_keys(call, choice, shape)) pick = *std::move(few);
  if (auto small = pick_for_short_sequences(call, choice, forced)) pick = *std::move(small);
  if (!family.is_tunable()) {
    if (forced.family) pick.reason = "the family is forced";
  } else if (!call.batch_invariant && !pick.traits.values_in_keys) {
    if (const Traits* tuned = find_tuned(call, choice.platform.target, forced, shape))
      pick = {*tuned, "the tuning file chose this plan for the shape"};
  }
  // A workspace that was sized for fewer keys only costs the call its copy of them, or its split.
  const bool can_do_without = pick.traits.widened_first || shape == ShapeClass::transposed ||
                              shape == ShapeClass::tall_split;
  if (can_do_without && !fits_given_workspace(call, pick.traits))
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

Resolution forward_passes(const Call& call, FamilyChoice& choice, const Forced& forced) {
  Pick pick = pick_forward(call, choice, forced);
  const Tiles tiles =
      cut_tiles(call, pick.traits.tile_rows, call.batch.max_q, pick.traits.tile_kv_heads);
  Resolution resolution = in_one_pass(call, std::move(pick), tiles, choice);
  add_unwidened_pass(call, choice, resolution);
  add_decode_pass(call, choice, resolution);
  if (resolution.passes.size() == 1)
    resolution.passes[0].skips_plan = choice.family.skips_plan(call, resolution.passes[0]);
  // A workspace that has no room for the masks' bits only costs the call some time.
  resolution.passes[0].evaluates_mask =
      resolution.passes.size() == 1 && resolution.traits().reads_mask_bits &&
      common::pays_to_evaluate_mask(call) && fits_given_workspace(call, resolution.traits());
  return resolution;
}

Resolution backward_pass(const Call& call, bool deterministic, FamilyChoice& choice,
                         const Forced& forced) {
  auto [pick, sum_parts, rounds, obstacle, rest] =
      pick_backward(call, deterministic, choice, forced);
  const Tiles tiles = cut_backward_tiles(call, pick.traits.tile_rows);
  Resolution resolution = in_one_pass(call, std::move(pick), tiles, choice);
  resolution.passes[0].sum_parts = sum_parts;
  resolution.passes[0].rounds = rounds;
  if (rest) {
    rest->traced = call.is_traced();
    resolution.passes.push_back({.traits = *std::move(rest),
                                 .tiles = tiles,
                                 .number = 2,
                                 .rounds = {.min_keys = rounds.max_keys + 1}});
  }
  if (obstacle) resolution.obstacle = std::move(obstacle);
  require_countable("k.shape", count_key_pieces(call, resolution.passes[0]));
  return resolution;
}

Resolution resolve_in(FamilyChoice& choice, const Call& call, const BackwardCall* backward,
                      const Forced& forced) {
  return call.spec.backward
             ? backward_pass(call, backward != nullptr && backward->deterministic, choice, forced)
             : forward_passes(call, choice, forced);
}

Resolution resolve_in(FamilyChoice& choice, std::shared_ptr<const Repacking> repacking,
                      const BackwardCall* backward, const Forced& forced) {
  Resolution resolution = resolve_in(choice, repacking->call(), backward, forced);
  resolution.repacking = std::move(repacking);
  return resolution;
}

bool has_room_for_copies(const Call& given, const Resolution& resolution) {
  const Repacking& repacking = *resolution.repacking;
  return given.workspace.empty() ||
         (std::cmp_greater(given.workspace.end_byte, repacking.bytes()) &&
          fits_given_workspace(repacking.call(), resolution.traits()));
}

/// A batch-invariant forward call's family must follow from its spec, and whether a call can have
/// copies depends on more. So it keeps the fast family or fails where its spec has that one, and
/// otherwise takes no copies of K and V.
bool is_bound_to_family(const Call& call) { return call.batch_invariant && !call.spec.backward; }

bool is_bound_to_fast_family(const Call& call, Target target, const Forced& forced) {
  return is_bound_to_family(call) && binds_to_fast_family(call.spec, target, forced);
}

/// For a call that the fast family cannot take as it lies. Where copies are no way out, it returns
/// nothing, and adds the reason to `obstacle`.
std::optional<Resolution> resolve_on_copies(const Call& call, const BackwardCall* backward,
                                            Target target, const Forced& forced, Error& obstacle) {
  const Spec padded = padded_spec(call.spec, target, forced);
  FamilyChoice choice = choose_family(padded, target, forced);
  if (choice.obstacle) return std::nullopt;
  const auto decline = [&](std::string_view reason) {
    obstacle = {obstacle.code(), obstacle.field(), obstacle.value(),
                fmt::format("{}, and {}", obstacle.remedy(), reason)};
    return std::nullopt;
  };
  if (is_bound_to_family(call) && !is_bound_to_fast_family(call, target, forced))
    return decline("a batch-invariant call of this dtype and these head dims takes no copies");
  if (call.spec.extra_key_indices && !call.spec.has_scaled_rows() &&
      (padded != call.spec || choice.family.obstacle(call.lists.extra_k) ||
       choice.family.obstacle(call.lists.extra_v)))
    return decline("a second cache is never copied");
  auto repacking = std::make_shared<const Repacking>(call, backward, choice.family, padded);
  if (repacking->copies_large_cache())
    return decline("the cache is too large to copy for each call");
  Resolution resolution = resolve_in(choice, repacking, backward, forced);
  if (!has_room_for_copies(call, resolution))
    return decline("the workspace has no room for copies, which a query of these tensors counts");
  return resolution;
}

/// For a call that can have no copies of K and V. Q and O still get theirs.
std::optional<Resolution> resolve_loosely(const Call& call, Target target, const Forced& forced) {
  std::optional<Traits> traits = loose_kernel(call.spec, target, forced, call.batch_invariant);
  if (!traits) return std::nullopt;
  FamilyChoice choice{family_of(*traits), {target, target}, {}};
  auto repacking = std::make_shared<const Repacking>(call, nullptr, choice.family,
                                                     choice.family.padded(call.spec), true);
  const Tiles tiles = cut_tiles(repacking->call(), traits->tile_rows);
  Resolution resolution = in_one_pass(
      call, {*std::move(traits), "K and V can have no copies, and so are read as they lie"}, tiles,
      choice);
  resolution.repacking = std::move(repacking);
  // The workspace may have been sized for another family, so only what the call uses counts.
  constexpr int most_sms = 1 << 10;
  const Steps steps = plan_steps({call, nullptr, most_sms, most_sms}, resolution);
  if (!fits_given_workspace(call, steps.workspace_bytes)) return std::nullopt;
  return resolution;
}

/// For a call whose bias could go through shared memory if only its rows were aligned.
std::optional<Resolution> resolve_on_bias_copy(const Call& call, const Resolution& usual,
                                               Target target, const Forced& forced) {
  if (!call.spec.bias) return std::nullopt;
  FamilyChoice choice{family_of(usual.traits()), {target, target}, usual.obstacle};
  std::optional<Repacking> copies = with_aligned_bias(call, choice.family, usual.repacking.get());
  if (!copies) return std::nullopt;
  Resolution resolution =
      resolve_in(choice, std::make_shared<const Repacking>(*std::move(copies)), nullptr, forced);
  // A workspace that has no room for the copy only costs the call some time.
  if (!has_room_for_copies(call, resolution)) return std::nullopt;
  return resolution;
}

Resolution resolve_any(const Call& call, const BackwardCall* backward,
                       std::span<const View* const> matrices, Target target, const Forced& forced) {
  FamilyChoice choice = choose_family(call, matrices, target, forced);
  if (choice.obstacle) {
    if (auto resolution = resolve_on_copies(call, backward, target, forced, *choice.obstacle))
      return *std::move(resolution);
    if (auto resolution = resolve_loosely(call, target, forced)) return *std::move(resolution);
    if (forced.family || call.refuse_simt || is_bound_to_fast_family(call, target, forced))
      throw Error(*choice.obstacle);
  }
  if (!call.q_rope.given() || choice.family.reads_q_rope(call))
    return resolve_in(choice, call, backward, forced);
  return resolve_in(choice,
                    std::make_shared<const Repacking>(call, nullptr, choice.family, call.spec),
                    nullptr, forced);
}

Resolution resolve_quantized(const Call& call, Target target, const Forced& forced) {
  const Spec spec = quantized_spec(call.spec, target, forced);
  auto repacking = std::make_shared<const Repacking>(
      call, nullptr, choose_family(spec, target, forced).family, spec);
  FamilyChoice choice = choose_family(repacking->call(), {}, target, forced);
  if (choice.obstacle && (forced.family || call.refuse_simt)) throw Error(*choice.obstacle);
  return resolve_in(choice, std::move(repacking), nullptr, forced);
}

void add_main_kernels(const Spec& spec, const FamilyChoice& choice, const Forced& forced,
                      std::vector<Traits>& kernels) {
  const auto add = [&](const Traits& traits) {
    if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
  };
  const auto& [family, platform, obstacle] = choice;
  if (spec.backward) {
    const bool is_fastest = kernels.empty();  // No other family is asked to split its sums.
    for (const Traits& whole : list_whole_sums(spec, choice, is_fastest)) {
      add(whole);
      if (const auto split = with_split_sums(whole); split && is_fastest) add(*split);
    }
    return;
  }
  for (const ShapeClass shape : all_shapes) {
    if (!may_have_shape(spec, shape)) continue;
    for (const bool values_in_keys : {spec.row_format().is_mla(), spec.v_head_dim <= spec.head_dim})
      add(family.forward(spec, platform, shape, values_in_keys).traits);
  }
  const auto tuned = forced.tuned.find({platform.target, spec});
  if (!family.is_tunable() || tuned == forced.tuned.end()) return;
  for (const auto& entry : tuned->second) add(entry.second);
}

}  // namespace

Resolution resolve(const Call& call, Target target, const Forced& forced) {
  require_on_target(call.spec, target);
  if (call.spec.quantize) return resolve_quantized(call, target, forced);
  // Every family takes rows with scales as they lie.
  const std::array all{
      &call.q, &call.k, &call.v, &call.out, &call.lists.extra_k, &call.lists.extra_v};
  const std::array own{&call.q, &call.out};
  const auto matrices = call.spec.has_scaled_rows() ? std::span<const View* const>(own) : all;
  // A Q of two tensors suits any family, since a copy joins them where the kernel cannot read them.
  Resolution usual =
      resolve_any(call, nullptr, matrices.subspan(call.q_rope.given() ? 1 : 0), target, forced);
  if (auto faster = resolve_on_bias_copy(call, usual, target, forced)) return *std::move(faster);
  return usual;
}

Resolution resolve(const BackwardCall& call, Target target, const Forced& forced) {
  return resolve_any(call.forward, &call, call.matrices(), target, forced);
}

Traits usual_kernel(const Spec& spec, Target target, ShapeClass shape, const Forced& forced) {
  const FamilyChoice choice = choose_family(spec, target, forced);
  return choice.family.forward(spec, choice.platform, shape, false).traits;
}

std::vector<Traits> list_main_kernels(const Spec& given, Target target, const Forced& forced) {
  const Spec spec = given.quantize ? quantized_spec(given, target, forced) : given;
  std::vector<Traits> kernels;
  const Spec padded = padded_spec(spec, target, forced);
  const std::vector<FamilyChoice> families = list_families(padded, target, forced);
  for (const FamilyChoice& choice : families)
    add_main_kernels(choice.family.padded(spec), choice, forced, kernels);
  std::ranges::move(list_short_kernels(padded, families.front(), forced),
                    std::back_inserter(kernels));
  for (const bool invariant : {false, true}) {
    auto loose = loose_kernel(spec, target, forced, invariant);
    if (loose && std::ranges::count(kernels, *loose) == 0) kernels.push_back(*std::move(loose));
  }
  return kernels;
}

}  // namespace attnjit
