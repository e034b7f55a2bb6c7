#include "resolve/resolve.hpp"

#include <algorithm>

#include "resolve/common.hpp"
#include "resolve/hopper.hpp"
#include "resolve/simt.hpp"

namespace attnjit {
namespace {

Resolution choose(const Call& call, Target target, std::optional<Family> forced) {
  if (forced == Family::simt) {
    if (call.refuse_simt) {
      fail(ErrorCode::unsupported, "refuse_simt", true,
           "clear it, or stop forcing the simt family");
    }
    return {simt::traits(call.spec, target), "the family is forced", {}};
  }
  if (auto obstacle = hopper::obstacle(call, target)) {
    // A batch-invariant call's family must follow from its spec, not from where its tensors lie.
    // Wide heads are exempt, because programs rely on simt taking them.
    const bool varies =
        call.batch_invariant && !hopper::is_wide(call.spec) && !hopper::obstacle(call.spec, target);
    if (forced || call.refuse_simt || varies) throw Error(*obstacle);
    return {simt::traits(call.spec, target), "it takes any call", std::move(obstacle)};
  }
  const hopper::Rule rule =
      hopper::rule(call.spec, hopper::classify(call), call.has_values_in_keys());
  return {hopper::traits(call.spec, target, rule.plan), rule.reason, {}};
}

}  // namespace

Resolution resolve(const Call& call, Target target, std::optional<Family> forced) {
  require_on_target(call.spec, target);
  Resolution resolution = choose(call, target, forced);
  resolution.tiles = cut_tiles(call, resolution.traits.tile_rows);
  constexpr std::int64_t max_tiles = 1 << 29;  // Schedulers count in 32 bits.
  if (const std::int64_t tiles = resolution.tiles.count; tiles > max_tiles) {
    fail(ErrorCode::unsupported, "q.shape", fmt::format("{} tiles large", tiles),
         fmt::format("split the batch into calls of at most {} tiles", max_tiles));
  }
  if (resolution.traits.family != Family::hopper || resolution.traits.hopper.split)
    return resolution;
  if (const auto tiles = hopper::separate_decodes(call)) {
    const HopperPlan plan =
        hopper::rule(call.spec, hopper::Shape::split, call.has_values_in_keys()).plan;
    resolution.decodes = {hopper::traits(call.spec, target, plan), *tiles};
  }
  return resolution;
}

std::vector<Traits> list_kernels(const Spec& spec, Target target, std::optional<Family> forced) {
  require_on_target(spec, target);
  std::vector<Traits> kernels;
  const auto obstacle = hopper::obstacle(spec, target);
  if (obstacle && forced == Family::hopper) throw Error(*obstacle);
  if (!obstacle && forced != Family::simt) {
    for (const hopper::Shape shape : hopper::all_shapes) {
      for (const bool values_in_keys : {false, spec.v_head_dim <= spec.head_dim}) {
        const Traits traits =
            hopper::traits(spec, target, hopper::rule(spec, shape, values_in_keys).plan);
        if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
      }
    }
    kernels.push_back(hopper::merge_traits(spec, target));
    if (hopper::draws_tiles(spec)) kernels.push_back(common::reset_traits(target));
  }
  kernels.push_back(simt::traits(spec, target));
  if (spec.is_sparse()) kernels.push_back(common::survey_traits(spec, target));
  if (spec.layout != Layout::paged) kernels.push_back(common::append_traits(spec.layout, target));
  kernels.push_back(common::append_traits(Layout::paged, target));
  kernels.push_back(common::merge_states_traits(target));
  kernels.push_back(common::convert_traits(target));
  return kernels;
}

std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 std::optional<Family> forced) {
  std::vector<Traits> kernels;
  std::set<Traits> listed;
  for (const Target target : targets) {
    for (const Spec& spec : specs) {
      for (const Traits& traits : list_kernels(spec, target, forced)) {
        if (listed.insert(traits).second) kernels.push_back(traits);
      }
    }
  }
  return kernels;
}

}  // namespace attnjit
