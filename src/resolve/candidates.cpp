#include "resolve/candidates.hpp"

namespace attnjit {

std::vector<Traits> list_candidates(const Spec& spec, Target target, const Forced& forced,
                                    ShapeClass shape) {
  const auto [family, platform, obstacle] = choose_family(spec, target, forced);
  if (!family.is_tunable() || shape == ShapeClass::invariant || spec.key_indices || spec.quantize)
    return {};
  std::vector<Traits> all{family.forward(spec, platform, shape, false).traits};
  for (const Traits& traits : family.alternatives(all.front(), platform, shape)) {
    if (std::ranges::find(all, traits) == all.end()) all.push_back(traits);
  }
  return all;
}

std::string plan_name(const Traits& traits) {
  const KernelFamily& family = family_of(traits);
  return fmt::format("{}-{}x{}{}{}", family.name(), traits.tile_rows, traits.block_keys,
                     family.plan_suffix(traits), traits.split_kv ? "-split" : "");
}

bool impose_plan(Forced& forced, const Spec& spec, Target target, const Workload& workload,
                 std::string_view plan) {
  // With lengths on the device, only decode takes the tiles of decode.
  const int group = std::max(workload.heads / workload.kv_heads, 1);
  const bool may_split = spec.layout == Layout::dense ||
                         workload.q_len <= max_decode_queries(group, ShapeClass::split_kv);
  bool known = false;
  for (const ShapeClass shape : all_shapes) {
    if (splits_kv(shape) && !may_split) continue;
    for (const Traits& traits : list_candidates(spec, target, forced, shape)) {
      if (plan_name(traits) != plan) continue;
      forced.tuned[{target, spec}].insert_or_assign({workload.bucket(), shape}, traits);
      known = true;
    }
  }
  return known;
}

}  // namespace attnjit
