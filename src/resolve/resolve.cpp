#include "resolve/resolve.hpp"

#include <algorithm>

#include "resolve/backward.hpp"
#include "resolve/hopper/rules.hpp"
#include "resolve/limits.hpp"
#include "resolve/simt.hpp"
#include "resolve/small_kernels.hpp"
#include "resolve/warp/rules.hpp"

namespace attnjit {
namespace {

/// Null unless a tuning file has tiles for the call.
const Traits* find_tuned(const Call& call, Target target, const Forced& forced, ShapeClass shape) {
  // A batch-invariant call's tiles must not follow its sizes.
  if (forced.tuned.empty() || call.batch_invariant) return nullptr;
  const auto of_spec = forced.tuned.find({target, call.spec});
  if (of_spec == forced.tuned.end()) return nullptr;
  const auto found = of_spec->second.find({Workload::of(call).bucket(), shape});
  return found == of_spec->second.end() ? nullptr : &found->second;
}

Resolution choose(const Call& call, Target target, const Forced& forced) {
  const Family family = first_family(target, forced);
  if (family == Family::simt) {
    require_simt_allowed(call);
    return {simt::traits(call.spec, target), "the family is forced", {}};
  }
  const Target model = model_of(call.spec, target, family, forced);
  if (auto found = obstacle(family, call, model)) {
    // A batch-invariant call's family must follow from its spec, not from where its tensors lie.
    // Wide heads are exempt, because programs rely on simt taking them.
    const bool varies =
        call.batch_invariant && !hopper::is_wide(call.spec) && !obstacle(family, call.spec, model);
    if (forced.family || call.refuse_simt || varies) throw Error(*found);
    return {simt::traits(call.spec, target), "it takes any call", std::move(found)};
  }
  const ShapeClass shape = classify(call, family);
  Resolution usual = usual_tiles(call.spec, target, forced, shape, call.has_values_in_keys());
  const Traits* tuned = find_tuned(call, target, forced, shape);
  if (tuned == nullptr || usual.traits.has_values_in_keys()) return usual;
  return {*tuned, "the tuning file has them for this shape", {}};
}

/// The kernels of a family that has no obstacle, and those that run beside them.
std::vector<Traits> list_tiled(const Spec& spec, Target target, const Forced& forced) {
  std::vector<Traits> kernels;
  const auto add = [&](const Traits& traits) {
    if (std::ranges::find(kernels, traits) == kernels.end()) kernels.push_back(traits);
  };
  for (const ShapeClass shape : all_shapes) {
    for (const bool values_in_keys : {false, spec.v_head_dim <= spec.head_dim})
      add(usual_tiles(spec, target, forced, shape, values_in_keys).traits);
  }
  if (const auto tuned = forced.tuned.find({target, spec}); tuned != forced.tuned.end()) {
    for (const auto& entry : tuned->second) add(entry.second);
  }
  kernels.push_back(common::merge_traits(spec, target));
  if (kernels.front().family == Family::hopper && hopper::draws_tiles(spec))
    kernels.push_back(common::reset_traits(target));
  return kernels;
}

std::vector<Traits> list_forward_kernels(const Spec& spec, Target target, const Forced& forced) {
  std::vector<Traits> kernels;
  if (const Family family = first_family(target, forced); family != Family::simt) {
    const auto found = obstacle(family, spec, model_of(spec, target, family, forced));
    if (found && forced.family) throw Error(*found);
    if (!found) kernels = list_tiled(spec, target, forced);
  }
  kernels.push_back(simt::traits(spec, target));
  if (spec.is_sparse()) kernels.push_back(common::survey_traits(spec, target));
  if (spec.layout != Layout::paged) kernels.push_back(common::append_traits(spec.layout, target));
  kernels.push_back(common::append_traits(Layout::paged, target));
  kernels.push_back(common::merge_states_traits(target));
  kernels.push_back(common::convert_traits(target));
  return kernels;
}

}  // namespace

Family first_family(Target target, const Forced& forced) {
  return forced.family.value_or(target.is_hopper() && !forced.warp_target ? Family::hopper
                                                                          : Family::warp);
}

void require_simt_allowed(const Call& call) {
  if (!call.refuse_simt) return;
  fail(ErrorCode::unsupported, "refuse_simt", true, "clear it, or stop forcing the simt family");
}

Target model_of(const Spec& spec, Target target, Family family, const Forced& forced) {
  if (family != Family::warp || !forced.warp_target) return target;
  const Target model = *forced.warp_target;
  const auto kilobytes = [](Target each) {
    const auto hardware = warp::Hardware::of(each);
    return hardware ? hardware->block_kilobytes : 0;
  };
  if (model.is_amd() || target.sm < std::min(model.sm, 89) ||
      kilobytes(target) < kilobytes(model)) {
    fail(ErrorCode::unsupported, "ATTNJIT_WARP_TARGET", model.name(),
         target.is_amd()
             ? "unset it for an AMD target"
             : fmt::format("name an NVIDIA target whose instructions and shared memory {} has too",
                           target.name()));
  }
  require_on_target(spec, model);
  return model;
}

Resolution usual_tiles(const Spec& spec, Target target, const Forced& forced, ShapeClass shape,
                       bool values_in_keys) {
  if (first_family(target, forced) == Family::hopper) {
    const hopper::Rule rule = hopper::rule(spec, shape, values_in_keys);
    return {hopper::traits(spec, target, rule.plan), rule.reason, {}};
  }
  const auto hardware = warp::Hardware::of(model_of(spec, target, Family::warp, forced)).value();
  const Traits traits = warp::traits(spec, target, hardware, shape, values_in_keys);
  return {traits, warp::reason(traits.warp), {}};
}

Resolution resolve(const Call& call, Target target, const Forced& forced) {
  require_on_target(call.spec, target);
  Resolution resolution = choose(call, target, forced);
  resolution.traits.traced = call.is_traced();
  resolution.tiles = cut_tiles(call, resolution.traits.tile_rows);
  require_countable("q.shape", resolution.tiles.count);
  const Family family = resolution.traits.family;
  if (family == Family::simt || resolution.traits.is_split()) return resolution;
  if (const auto queries = separate_decodes(call, family)) {
    Traits traits =
        usual_tiles(call.spec, target, forced, ShapeClass::split, call.has_values_in_keys()).traits;
    traits.traced = call.is_traced();
    resolution.decodes = {traits, cut_tiles(call, traits.tile_rows, *queries)};
  }
  return resolution;
}

std::vector<Traits> list_kernels(const Spec& spec, Target target, const Forced& forced) {
  require_on_target(spec, target);
  std::vector<Traits> kernels = list_forward_kernels(spec.forward(), target, forced);
  if (spec.backward)
    std::ranges::copy(list_backward_kernels(spec, target, forced), std::back_inserter(kernels));
  return kernels;
}

std::vector<Traits> list_kernels(const std::vector<Spec>& specs, const std::set<Target>& targets,
                                 const Forced& forced) {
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
