#include "resolve/traits.hpp"

namespace attnjit {
namespace {

Constant flag(std::string_view name, bool value) { return {name, value ? 1 : 0, true}; }

}  // namespace

std::string kernel_name(const Traits& traits) {
  const Spec& spec = traits.spec;
  std::string name = fmt::format("attnjit_{}_{}_d{}", family_names.of(traits.family),
                                 dtype_names.of(spec.dtype), spec.head_dim);
  if (spec.v_head_dim != spec.head_dim) name += fmt::format("v{}", spec.v_head_dim);
  if (traits.stage != Stage::forward)
    return fmt::format("{}_{}", name, stage_names.of(traits.stage));
  name += fmt::format("_{}", mask_names.of(spec.mask));
  if (spec.layout != Layout::dense) name += fmt::format("_{}", layout_names.of(spec.layout));
  if (spec.softcap) name += "_softcap";
  if (spec.alibi) name += "_alibi";
  if (spec.sinks) name += "_sinks";
  if (spec.bias) name += fmt::format("_{}bias", dtype_names.of(*spec.bias));
  return fmt::format("{}_{}x{}", name, traits.tile_rows, traits.block_keys);
}

std::string Constant::text() const {
  return is_flag ? fmt::to_string(value != 0) : fmt::to_string(value);
}

std::vector<Constant> constants(const Traits& traits) {
  const Spec& spec = traits.spec;
  std::vector<Constant> all{{"head_dim", spec.head_dim},
                            {"v_head_dim", spec.v_head_dim},
                            flag("causal", spec.mask == MaskKind::causal),
                            flag("local", spec.mask >= MaskKind::window),
                            flag("leading_keys", spec.mask == MaskKind::prefix),
                            flag("device_lengths", spec.layout != Layout::dense),
                            flag("paged", spec.layout == Layout::paged),
                            flag("softcap", spec.softcap),
                            flag("alibi", spec.alibi),
                            flag("sinks", spec.sinks),
                            flag("biased", spec.bias.has_value()),
                            flag("precise", traits.family == Family::simt),
                            flag("split", traits.hopper.split),
                            {"tile_rows", traits.tile_rows},
                            {"tile_columns", traits.tile_columns},
                            {"block_keys", traits.block_keys},
                            {"threads", traits.threads},
                            {"shared_bytes", traits.shared_bytes}};
  if (traits.hopper.warpgroups > 0) {
    const HopperPlan& plan = traits.hopper;
    all.insert(all.end(), {{"warpgroups", plan.warpgroups},
                           {"q_stages", plan.q_stages},
                           {"kv_stages", plan.kv_stages},
                           flag("take_turns", plan.take_turns),
                           {"producer_registers", traits.producer_registers},
                           {"consumer_registers", traits.consumer_registers}});
  }
  return all;
}

}  // namespace attnjit
