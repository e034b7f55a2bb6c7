#include "resolve/traits.hpp"

namespace attnjit {
namespace {

Constant flag(std::string_view name, bool value) { return {name, value ? 1 : 0, true}; }

}  // namespace

std::string kernel_name(const Traits& traits) {
  const Spec& spec = traits.spec;
  const std::string v_dim =
      spec.v_head_dim == spec.head_dim ? "" : fmt::format("v{}", spec.v_head_dim);
  return fmt::format("attnjit_{}_{}_d{}{}_{}_{}x{}", family_names.of(traits.family),
                     dtype_names.of(spec.dtype), spec.head_dim, v_dim, mask_names.of(spec.mask),
                     traits.tile_rows, traits.block_keys);
}

std::string Constant::text() const {
  return is_flag ? fmt::to_string(value != 0) : fmt::to_string(value);
}

std::vector<Constant> constants(const Traits& traits) {
  std::vector<Constant> all{{"head_dim", traits.spec.head_dim},
                            {"v_head_dim", traits.spec.v_head_dim},
                            flag("causal", traits.spec.mask == MaskKind::causal),
                            {"tile_rows", traits.tile_rows},
                            {"tile_columns", traits.tile_columns},
                            {"block_keys", traits.block_keys},
                            {"threads", traits.threads},
                            {"shared_bytes", traits.shared_bytes}};
  if (traits.family == Family::hopper) {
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
