// The plans of the hopper family that `attnjit tune` tries.
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"

namespace attnjit::hopper {
namespace {

bool fits_shared_memory(const Spec& spec, const ForwardPlan& plan) {
  return shared_bytes(spec, plan) <= shared_memory_bytes;
}

std::vector<ForwardPlan> decode_plans(const Spec& spec, const ForwardPlan& usual) {
  std::vector<ForwardPlan> plans;
  for (const int keys : {usual.block_keys, std::max(usual.block_keys / 2, 32)}) {
    for (const int stages : {2, 3, 4}) {
      ForwardPlan plan = usual;
      plan.block_keys = keys;
      plan.kv_stages = stages;
      if (fits_shared_memory(spec, plan)) plans.push_back(plan);
    }
  }
  return plans;
}

bool suits_prefill(const Spec& spec, const Demands& demands, const ForwardPlan& usual,
                   int warpgroups, int keys) {
  // Pages and masks divide a block among lanes, which takes a power of two.
  const bool is_plainest = has_plain_schedule(demands) && !demands.holds_state;
  if (!is_plainest && keys != 64 && (warpgroups == 3 || keys != 128)) return false;
  if (warpgroups == 3 && !fits_three_warpgroups(spec, demands)) return false;
  if (is_short_of_registers(spec, demands) && keys > usual.block_keys) return false;
  const int held = spec.v_head_dim / 2 + keys * 3 / 4;  // The registers of O, S and P.
  return held <= (warpgroups == 3 ? 128 : 196);
}

std::vector<ForwardPlan> prefill_plans(const Spec& spec, const Demands& demands,
                                       const ForwardPlan& usual) {
  std::vector<ForwardPlan> plans;
  for (const int warpgroups : {2, 3}) {
    for (const int keys : {64, 80, 96, 128, 176}) {
      if (!suits_prefill(spec, demands, usual, warpgroups, keys)) continue;
      ForwardPlan plan{.warpgroups = warpgroups,
                       .block_keys = keys,
                       .q_stages = 2,
                       .kv_stages = keys == 64 ? 4 : 2};
      if (!fits_shared_memory(spec, plan)) plan.kv_stages = 2;
      if (!fits_shared_memory(spec, plan)) plan.q_stages = 1;
      if (!fits_shared_memory(spec, plan)) continue;
      plans.push_back(plan);
      plan.ping_pong = true;
      plans.push_back(plan);
    }
  }
  return plans;
}

}  // namespace

std::vector<Traits> HopperFamily::alternatives(const Traits& usual, Platform platform,
                                               ShapeClass shape) const {
  const Spec& spec = usual.spec;
  const Demands demands = Demands::of(spec);
  // Wide heads and 8-bit tensors leave the registers and shared memory no choice.
  if (demands.wide_head || is_quantised(spec.k_dtype())) return {};
  auto usual_plan = std::get<ForwardPlan>(usual.plan);
  if (usual_plan.stages_bias) return {};  // So does a staged bias.
  // The alternative to sliced-K is the loop that pads the rows to 64.
  if (usual_plan.sliced_k)
    usual_plan =
        std::get<ForwardPlan>(forward(spec, platform, ShapeClass::split_kv, false).traits.plan);
  std::vector<Traits> all;
  for (const ForwardPlan& plan :
       splits_kv(shape) ? decode_plans(spec, usual_plan) : prefill_plans(spec, demands, usual_plan))
    all.push_back(forward_traits(spec, demands, platform.target, plan));
  return all;
}

std::string HopperFamily::plan_suffix(const Traits& traits) const {
  const auto& plan = std::get<ForwardPlan>(traits.plan);
  return fmt::format("-q{}-kv{}{}{}{}{}{}{}{}", plan.q_stages, plan.kv_stages,
                     plan.ping_pong ? "-turns" : "", plan.widened_first ? "-widened" : "",
                     plan.paired_heads ? "-paired" : "", plan.stages_bias ? "-staged" : "",
                     plan.transposed_first ? "-transposed" : "", plan.one_block ? "-short" : "",
                     plan.scans_keys ? "-scanned" : "");
}

}  // namespace attnjit::hopper
