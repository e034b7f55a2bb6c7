#include "resolve/choice.hpp"

#include "families/warp/family.hpp"
#include "spec/demands.hpp"
#include "spec/quantize.hpp"

namespace attnjit {
namespace {

/// The family that a target tries before simt.
FamilyChoice first_choice(const Spec& spec, Target target, const Forced& forced) {
  if (forced.warp_target && forced.family.value_or(Family::warp) == Family::warp) {
    const Platform platform{target, *forced.warp_target};
    warp::require_stand_in(spec, platform);
    return {warp::family(), platform, {}};
  }
  if (forced.family) return {family_of(*forced.family), {target, target}, {}};
  // No other family has products in fp32.
  return {spec.dtype == DType::fp32 ? warp::family() : family_for(target), {target, target}, {}};
}

FamilyChoice fall_back(Target target, std::optional<Error> obstacle) {
  return {simt::family(), {target, target}, std::move(obstacle)};
}

/// The usual kernels take one head of one sequence on each SM at a time, and an H100 has 132.
constexpr int least_short_heads = 133;

bool may_take_warp(const FamilyChoice& choice, const Forced& forced) {
  return choice.family.id() != Family::simt && forced.family.value_or(Family::warp) == Family::warp;
}

}  // namespace

FamilyChoice choose_family(const Spec& spec, Target target, const Forced& forced) {
  FamilyChoice first = first_choice(spec, target, forced);
  std::optional<Error> obstacle = first.family.obstacle(spec, first.platform.model);
  if (!obstacle) return first;
  if (auto second = second_choice(spec, target, forced)) return *std::move(second);
  return fall_back(target, std::move(obstacle));
}

FamilyChoice choose_family(const Call& call, std::span<const View* const> matrices, Target target,
                           const Forced& forced) {
  if (forced.family == Family::simt && call.refuse_simt)
    fail(ErrorCode::unsupported, "refuse_simt", true, "clear it, or stop forcing the simt family");
  FamilyChoice choice = choose_family(call.spec, target, forced);
  for (const View* matrix : matrices) {
    if (auto obstacle = choice.family.obstacle(*matrix))
      return fall_back(target, std::move(obstacle));
  }
  return choice;
}

std::optional<FamilyChoice> second_choice(const Spec& spec, Target target, const Forced& forced) {
  const KernelFamily& family = warp::family();
  if (!spec.backward || forced.family || forced.warp_target || &family_for(target) == &family ||
      family.obstacle(spec, target))
    return std::nullopt;
  return FamilyChoice{family, {target, target}, {}};
}

Spec padded_spec(const Spec& spec, Target target, const Forced& forced) {
  const FamilyChoice first = first_choice(spec, target, forced);
  Spec padded = first.family.padded(spec);
  if (!first.family.obstacle(padded, first.platform.model)) return padded;
  padded = warp::family().padded(spec);
  return second_choice(padded, target, forced) ? padded : spec;
}

Spec quantized_spec(const Spec& spec, Target target, const Forced& forced) {
  Spec all = spec_of_copies(spec, true);
  if (choose_family(all, target, forced).family.multiplies_v_in_fp8(all)) return all;
  return padded_spec(spec_of_copies(spec, false), target, forced);
}

std::vector<FamilyChoice> list_families(const Spec& spec, Target target, const Forced& forced) {
  std::vector<FamilyChoice> all{choose_family(spec, target, forced)};
  if (const auto& obstacle = all.front().obstacle; obstacle && forced.family)
    throw Error(*obstacle);
  if (auto second = second_choice(spec, target, forced);
      second && &second->family != &all.front().family)
    all.push_back(*std::move(second));
  if (all.front().family.id() != Family::simt) all.push_back(fall_back(target, {}));
  return all;
}

std::optional<Pick> pick_for_short_sequences(const Call& call, const FamilyChoice& choice,
                                             const Forced& forced) {
  const auto* const length =
      std::ranges::lower_bound(warp::short_lengths, std::max(call.batch.max_q, call.batch.max_k));
  if (length == warp::short_lengths.end() ||
      std::int64_t{call.batch.size} * call.kv_heads() < least_short_heads || call.batch_invariant ||
      call.q_rope.given() || call.mask.cells.given() || !may_take_warp(choice, forced))
    return std::nullopt;
  std::optional<Traits> traits = warp::short_kernel(call.spec, choice.platform, *length);
  if (!traits) return std::nullopt;
  return Pick{*std::move(traits),
              "the sequences are so short that an SM takes many small tiles at a time"};
}

std::optional<Pick> pick_for_few_keys(const Call& call, const FamilyChoice& choice,
                                      ShapeClass shape) {
  const auto* const keys = std::ranges::lower_bound(one_block_keys, call.k.shape[row_axis]);
  // Decode keeps its own tiles, which have at most half as many rows.
  if (keys == one_block_keys.end() || splits_kv(shape) || call.batch_invariant ||
      call.mask.cells.given())
    return std::nullopt;
  return choice.family.one_block_forward(call.spec, choice.platform, *keys);
}

std::vector<Traits> list_short_kernels(const Spec& spec, const FamilyChoice& choice,
                                       const Forced& forced) {
  std::vector<Traits> kernels;
  for (const int keys : one_block_keys) {
    if (auto pick = spec.backward ? std::nullopt
                                  : choice.family.one_block_forward(spec, choice.platform, keys))
      kernels.push_back(std::move(pick->traits));
  }
  if (!may_take_warp(choice, forced)) return kernels;
  for (const int length : warp::short_lengths) {
    if (auto traits = warp::short_kernel(spec, choice.platform, length))
      kernels.push_back(*std::move(traits));
  }
  return kernels;
}

std::optional<Traits> loose_kernel(const Spec& spec, Target target, const Forced& forced,
                                   bool invariant) {
  const KernelFamily& family = warp::family();
  const Platform platform{target, forced.warp_target.value_or(target)};
  const bool may_read_little = spec.layout != Layout::dense || spec.key_indices;
  const bool is_needed = invariant ? !binds_to_fast_family(spec, target, forced) : may_read_little;
  if (!is_needed || spec.backward || spec.dtype == DType::fp32 || spec.has_scaled_rows() ||
      forced.family.value_or(Family::warp) != Family::warp ||
      family.obstacle(family.padded(spec), platform.model))
    return std::nullopt;
  return warp::loose_kernel(spec, platform, invariant && !spec.key_indices);
}

Spec listing_spec(const Traits& traits) {
  Spec spec = traits.spec;
  if (const auto* plan = std::get_if<warp::Plan>(&traits.plan);
      plan != nullptr && plan->loose.k > 0) {
    spec.head_dim = plan->loose.k;
    spec.v_head_dim = plan->loose.v;
  }
  return spec;
}

/// Programs rely on wide heads and fp32 being taken however they lie.
bool binds_to_fast_family(const Spec& spec, Target target, const Forced& forced) {
  return !Demands::of(spec).wide_head && spec.dtype != DType::fp32 &&
         !choose_family(spec, target, forced).obstacle;
}

Traits fallback_kernel(const Spec& spec, Target target) {
  return simt::family().forward(spec, {target, target}, ShapeClass::plain, false).traits;
}

}  // namespace attnjit
