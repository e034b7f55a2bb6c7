#include "resolve/candidates.hpp"

#include "resolve/hopper/budget.hpp"
#include "resolve/limits.hpp"
#include "resolve/warp/rules.hpp"

namespace attnjit {
namespace {

bool fits(const Spec& spec, const HopperPlan& plan) {
  return hopper::shared_bytes(spec, plan) <= hopper::shared_memory_bytes;
}

std::vector<HopperPlan> split_plans(const Spec& spec, const HopperPlan& usual) {
  std::vector<HopperPlan> plans;
  for (const int keys : {usual.block_keys, std::max(usual.block_keys / 2, 32)}) {
    for (const int stages : {2, 3, 4}) {
      HopperPlan plan = usual;
      plan.block_keys = keys;
      plan.kv_stages = stages;
      if (fits(spec, plan)) plans.push_back(plan);
    }
  }
  return plans;
}

bool suits_whole_tiles(const Spec& spec, const HopperPlan& usual, int warpgroups, int keys) {
  // Pages and masks divide a block among lanes, which takes a power of two.
  const bool is_plainest = hopper::has_plain_schedule(spec) && hopper::is_bare(spec);
  if (!is_plainest && keys != 64 && (warpgroups == 3 || keys != 128)) return false;
  if (warpgroups == 3 && !hopper::can_be_tall(spec)) return false;
  if (hopper::is_short_of_registers(spec) && keys > usual.block_keys) return false;
  const int held = spec.v_head_dim / 2 + keys * 3 / 4;  // The output, scores and weights.
  return held <= (warpgroups == 3 ? 128 : 196);
}

std::vector<HopperPlan> whole_tile_plans(const Spec& spec, const HopperPlan& usual) {
  std::vector<HopperPlan> plans;
  for (const int warpgroups : {2, 3}) {
    for (const int keys : {64, 80, 96, 128, 176}) {
      if (!suits_whole_tiles(spec, usual, warpgroups, keys)) continue;
      HopperPlan plan{.warpgroups = warpgroups,
                      .block_keys = keys,
                      .q_stages = 2,
                      .kv_stages = keys == 64 ? 4 : 2};
      if (!fits(spec, plan)) plan.kv_stages = 2;
      if (!fits(spec, plan)) plan.q_stages = 1;
      if (!fits(spec, plan)) continue;
      plans.push_back(plan);
      plan.take_turns = true;
      plans.push_back(plan);
    }
  }
  return plans;
}

/// Wide heads and 8-bit tensors leave the registers and shared memory no choice.
std::vector<Traits> hopper_alternatives(const Traits& usual) {
  const Spec& spec = usual.spec;
  if (hopper::is_wide(spec) || is_quantised(spec.k_dtype())) return {};
  std::vector<Traits> all;
  for (const HopperPlan& plan :
       usual.is_split() ? split_plans(spec, usual.hopper) : whole_tile_plans(spec, usual.hopper))
    all.push_back(hopper::traits(spec, usual.target, plan));
  return all;
}

}  // namespace

std::vector<Traits> list_candidates(const Spec& spec, Target target, const Forced& forced,
                                    ShapeClass shape) {
  const Family family = first_family(target, forced);
  const Target model = model_of(spec, target, family, forced);
  if (family == Family::simt || obstacle(family, spec, model)) return {};
  std::vector<Traits> all{usual_tiles(spec, target, forced, shape, false).traits};
  const auto others =
      family == Family::hopper
          ? hopper_alternatives(all.front())
          : warp::alternatives(spec, target, warp::Hardware::of(model).value(), shape);
  for (const Traits& traits : others) {
    if (std::ranges::find(all, traits) == all.end()) all.push_back(traits);
  }
  return all;
}

std::string plan_name(const Traits& traits) {
  std::string name =
      fmt::format("{}-{}x{}", family_names.of(traits.family), traits.tile_rows, traits.block_keys);
  if (traits.family == Family::hopper) {
    const HopperPlan& plan = traits.hopper;
    name +=
        fmt::format("-q{}-kv{}{}", plan.q_stages, plan.kv_stages, plan.take_turns ? "-turns" : "");
  } else {
    const WarpPlan& plan = traits.warp;
    name += fmt::format("-w{}x{}{}", plan.row_warps, plan.column_warps,
                        plan.holds_queries ? "-held" : "");
  }
  return name + (traits.is_split() ? "-split" : "");
}

bool impose_plan(Forced& forced, const Spec& spec, Target target, const Workload& workload,
                 std::string_view plan) {
  bool known = false;
  for (const ShapeClass shape : all_shapes) {
    for (const Traits& traits : list_candidates(spec, target, forced, shape)) {
      if (plan_name(traits) != plan) continue;
      forced.tuned[{target, spec}].insert_or_assign({workload.bucket(), shape}, traits);
      known = true;
    }
  }
  return known;
}

}  // namespace attnjit
