#include "resolve/resolve.hpp"

#include <algorithm>

#include "resolve/hopper.hpp"
#include "resolve/simt.hpp"

namespace attnjit {
namespace {

Resolution choose(const Call& call, Target target, std::optional<Family> forced) {
  if (forced == Family::simt) {
    if (call.refuse_simt) {
      fail(ErrorCode::unsupported, "refuse_simt", true, "clear it, or stop forcing the simt family");
    }
    return {simt::traits(call.spec, target), "the family is forced", {}};
  }
  if (auto obstacle = hopper::obstacle(call, target)) {
    if (forced || call.refuse_simt) throw Error(*obstacle);
    return {simt::traits(call.spec, target), "it takes any call", std::move(obstacle)};
  }
  if (call.k.empty()) {
    return {simt::traits(call.spec, target), "with no keys there are only zeros to write", {}};
  }
  const hopper::Rule rule = hopper::rule(call.spec, hopper::classify(call));
  return {hopper::traits(call.spec, target, rule.plan), rule.reason, {}};
}

}  // namespace

Resolution resolve(const Call& call, Target target, std::optional<Family> forced) {
  Resolution resolution = choose(call, target, forced);
  const Traits& traits = resolution.traits;
  const double jobs = 1.0 * call.batch() * call.heads() * tiles_per_head(call, traits) * column_slices(traits);
  if (jobs > View::max_extent) {
    fail(ErrorCode::unsupported, "q.shape", fmt::format("{:.0f} tiles large", jobs),
         fmt::format("split the batch into calls of at most {} tiles", View::max_extent));
  }
  return resolution;
}

std::vector<Traits> list_kernels(const Spec& spec, Target target, std::optional<Family> forced) {
  std::vector<Traits> kernels;
  const auto obstacle = hopper::obstacle(spec, target);
  if (obstacle && forced == Family::hopper) throw Error(*obstacle);
  if (!obstacle && forced != Family::simt) {
    for (const hopper::Length length : hopper::all_lengths) {
      const Traits traits = hopper::traits(spec, target, hopper::rule(spec, length).plan);
      if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
    }
  }
  kernels.push_back(simt::traits(spec, target));
  return kernels;
}

int tiles_per_head(const Call& call, const Traits& traits) {
  return (call.q_len() + traits.tile_rows - 1) / traits.tile_rows;
}

int column_slices(const Traits& traits) {
  return (traits.spec.v_head_dim + traits.tile_columns - 1) / traits.tile_columns;
}

}  // namespace attnjit
