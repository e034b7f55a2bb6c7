// What the hopper family adds to a kernel's source: its plan, and a wrapper for each product.
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"
#include "families/hopper/wgmma.hpp"

namespace attnjit::hopper {
namespace {

std::vector<Constant> forward_constants(const Traits& traits, const ForwardPlan& plan) {
  const Operands operands = Operands::of(traits.spec, plan);
  const Registers registers = Registers::of(traits.spec, plan);
  return {{"warpgroups", plan.warpgroups},
          {"q_stages", plan.q_stages},
          {"kv_stages", plan.kv_stages},
          {"kv_swizzle", plan.kv_swizzle},
          Constant::flag("ping_pong", plan.ping_pong),
          Constant::flag("wide_head", plan.wide_head),
          Constant::flag("mla", plan.mla),
          Constant::flag("sliced_k", plan.sliced_k),
          Constant::flag("values_in_keys", plan.values_in_keys),
          Constant::flag("stages_bias", plan.stages_bias),
          Constant::flag("fetches_bias", fetches_bias(traits.spec, plan)),
          Constant::flag("dynamic_schedule", traits.dynamic_schedule),
          Constant::flag("plan_is_optional", can_go_unplanned(traits)),
          Constant::flag("transposed_first", plan.transposed_first),
          Constant::flag("converts_keys", operands.converts_keys),
          Constant::flag("converts_values", operands.converts_values),
          Constant::flag("converter_warpgroup", plan.converter_warpgroup),
          {"raw_stages", plan.raw_stages},
          {"consumer_registers", registers.consumer},
          {"follower_registers", registers.follower},
          {"producer_registers", registers.producer},
          {"converter_registers", registers.converter}};
}

std::vector<Constant> backward_constants(const BackwardPlan& plan) {
  return {{"value_columns", plan.value_columns},
          {"warpgroups", 2},
          {"key_stages", plan.key_stages},
          Constant::flag("staggered", plan.staggered),
          Constant::flag("ping_pong", plan.ping_pong),
          Constant::flag("loads_ahead", plan.loads_ahead),
          Constant::flag("early_dp", plan.early_dp),
          Constant::flag("early_dv", plan.early_dv),
          Constant::flag("stages_dq", plan.stages_dq),
          Constant::flag("overlaps_steps", plan.overlaps_steps),
          {"consumer_registers", plan.consumer_registers},
          {"producer_registers", plan.producer_registers}};
}

std::string forward_products(const Traits& traits, const ForwardPlan& plan) {
  const Operands operands = Operands::of(traits.spec, plan);
  const DType qk = operands.qk;
  const DType p = operands.pv;
  std::string members = fmt::format("  using QkOperand = {};\n  using PvOperand = {};\n",
                                    dtype_names.of(qk), dtype_names.of(p));
  if (plan.mla && traits.tile_rows == 64) {
    const int keys = traits.block_keys;
    const int columns = traits.tile_columns;
    return members + wgmma_struct("QkWgmma", {qk, qk, keys, keys, true}) +
           wgmma_struct("SpilledQkWgmma", {qk, qk, keys, keys, false}) +
           wgmma_struct("PvWgmma", {p, p, columns, columns, false, true});
  }
  if (plan.mla || plan.sliced_k) return members;
  const DType v = is_fp8(p) ? traits.spec.v_dtype() : p;
  if (plan.transposed_first) {
    // A narrow O leaves registers for Q.
    const bool holds_queries = traits.spec.v_head_dim <= 128 && traits.spec.head_dim <= 192;
    members += fmt::format("  static constexpr bool holds_queries = {};\n", holds_queries);
    Wgmma pv{p, v, traits.spec.v_head_dim + device::sum_rows, 256, true};
    pv.restarts = true;
    return members + wgmma_struct("QkWgmma", {qk, qk, traits.block_keys, 256, holds_queries}) +
           wgmma_struct("PvWgmma", pv);
  }
  // An instruction must fit the registers that a thread starts with: 128 among four warpgroups, and
  // 80 where two CTAs share an SM. There, 128 keys spill unless they go in halves.
  int widest = traits.threads > 3 * warpgroup_threads ? 128 : 256;
  if (plan.one_block) widest = plan.block_keys > 80 ? 64 : 80;
  members += wgmma_struct("QkWgmma", {qk, qk, traits.block_keys, widest, false});
  members += wgmma_struct("PvWgmma", {p, v, traits.tile_columns, widest, true, !is_fp8(p)});
  if (plan.wide_head) {
    const int columns = traits.spec.v_head_dim - traits.tile_columns;
    members += wgmma_struct("FollowerPvWgmma", {p, v, columns, widest, true, true});
  }
  return members;
}

/// The two warpgroups divide the columns of any product that has only 64 rows.
std::string backward_products(const Traits& traits, const BackwardPlan& plan) {
  const Spec& spec = traits.spec;
  const auto product = [&](int columns, bool a_in_registers, bool b_transposed, bool a_transposed) {
    return Wgmma{spec.dtype,     spec.dtype,   columns,     columns,
                 a_in_registers, b_transposed, a_transposed};
  };
  const bool share_keys = traits.block_keys == 64 && !traits.stores_ds;
  const auto key_gradient = [&](int dim, int padded) {
    return product(share_keys ? padded / 2 : dim, !share_keys, true, false);
  };
  const int score_columns = traits.tile_rows / (share_keys ? 2 : 1);
  const int dq_columns = traits.tile_columns / (traits.tile_rows == 64 ? 2 : 1);
  std::string members = wgmma_struct("QkWgmma", product(score_columns, false, false, false)) +
                        wgmma_struct("DkWgmma", key_gradient(spec.head_dim, traits.tile_columns)) +
                        wgmma_struct("DvWgmma", key_gradient(spec.v_head_dim, plan.value_columns));
  if (traits.stores_ds) return members;
  return members + wgmma_struct("DqWgmma", plan.staggered
                                               ? product(traits.tile_rows, false, false, true)
                                               : product(dq_columns, false, true, true));
}

}  // namespace

/// The rows of a tile tell the other split-KV kernels from those for prefill.
std::string_view HopperFamily::name_suffix(const Traits& traits) const {
  if (traits.widened_first) return "_widened";
  if (traits.stores_ds) return "_stored";
  if (traits.one_block) return "_short";
  if (traits.scans_keys) return "_scanned";
  if (traits.tile_kv_heads == 2) return "_paired";
  const auto* plan = std::get_if<ForwardPlan>(&traits.plan);
  if (plan != nullptr && plan->stages_bias) return "_staged";
  if (plan != nullptr && plan->transposed_first) return "_transposed";
  return traits.split_kv && std::get<ForwardPlan>(traits.plan).wide_head ? "_split" : "";
}

std::vector<Constant> HopperFamily::constants(const Traits& traits) const {
  if (const auto* plan = std::get_if<ForwardPlan>(&traits.plan))
    return forward_constants(traits, *plan);
  if (const auto* plan = std::get_if<BackwardPlan>(&traits.plan)) return backward_constants(*plan);
  return {Constant::flag("staggered", std::get<HelperPlan>(traits.plan).staggered)};
}

FamilySource HopperFamily::source(const Traits& traits) const {
  if (const auto* plan = std::get_if<ForwardPlan>(&traits.plan))
    return {"", forward_products(traits, *plan)};
  if (const auto* plan = std::get_if<BackwardPlan>(&traits.plan))
    return {"", backward_products(traits, *plan)};
  if (traits.kind != KernelKind::dq_product) return {};
  const Spec& spec = traits.spec;
  return {"", wgmma_struct("DqWgmma", {spec.dtype, spec.dtype, spec.head_dim, spec.head_dim, false,
                                       true, true})};
}

}  // namespace attnjit::hopper
