#include "families/traits.hpp"

#include "families/family.hpp"

namespace attnjit {
namespace {

struct KindNames {
  KernelKind kind;
  std::string_view function;  ///< In the templates.
  std::string_view symbol;    ///< In a helper's name, which users search their profiles for.
  bool has_dims;              ///< Its dtypes and head dims are compiled in.
};

const KindNames& names_of(KernelKind kind) {
  using enum KernelKind;
  static constexpr auto all = std::to_array<KindNames>({
      {forward, "forward", "", true},
      {backward, "backward", "", true},
      {backward_preprocess, "backward_preprocess", "deltas", true},
      {backward_postprocess, "backward_postprocess", "round_queries", true},
      {dq_product, "dq_product", "dq_product", true},
      {sum_dkv, "sum_dkv", "sum_dkv", true},
      {sink_gradient, "sink_gradient", "sink_gradient", false},
      {plan, "plan", "plan", false},
      {merge, "merge", "merge", true},
      {derive_block_mask, "derive_block_mask", "survey", false},
      {evaluate_mask, "evaluate_mask", "evaluate_mask", false},
      {reset, "reset", "reset", false},
      {append, "append", "append", false},
      {find_reaches, "find_reaches", "find_reaches", false},
      {repack, "repack", "repack", false},
      {quantize, "quantize", "quantize", false},
      {widen_kv, "widen_kv", "widen_kv", true},
      {transpose_v, "transpose_v", "transpose_v", true},
      {merge_states, "merge_states", "merge_states", false},
      {convert, "convert", "convert", false},
  });
  return *std::ranges::find(all, kind, &KindNames::kind);
}

std::string dims_suffix(const Spec& spec) {
  std::string text = fmt::format("_{}", dtype_names.of(spec.dtype));
  if (spec.has_scaled_rows()) text += fmt::format("_{}", kv_format_names.of(spec.kv_format));
  for (const auto& [tensor, dtype] :
       {std::pair("kv", spec.unusual_k), {"v", spec.unusual_v}, {"out", spec.unusual_out}}) {
    if (dtype) text += fmt::format("_{}_{}", tensor, dtype_names.of(*dtype));
  }
  text += fmt::format("_d{}", spec.head_dim);
  if (spec.v_head_dim != spec.head_dim) text += fmt::format("v{}", spec.v_head_dim);
  return text;
}

std::string feature_suffix(const Spec& spec) {
  std::string name;
  if (spec.layout != Layout::dense) name += fmt::format("_{}", layout_names.of(spec.layout));
  for (const SpecFlag& feature : spec_flags) {
    if (spec.*feature.member) name += fmt::format("_{}", feature.name);
  }
  if (spec.bias) name += fmt::format("_{}bias", dtype_names.of(*spec.bias));
  if (!spec.mods.empty()) name += "_mod" + spec.mods.digest().substr(0, 6);
  return name;
}

}  // namespace

std::optional<Family> Traits::family() const {
  if (std::holds_alternative<std::monostate>(plan)) return std::nullopt;
  return family_of(*this).id();
}

KernelTemplate template_of(const Traits& traits) {
  const std::optional<Family> family = traits.family();
  return {family ? family_names.of(*family) : "common", names_of(traits.kind).function};
}

std::string kernel_name(const Traits& traits) {
  const Spec& spec = traits.spec;
  const KindNames& names = names_of(traits.kind);
  const std::string dims = names.has_dims || spec.has_scaled_rows() ? dims_suffix(spec) : "";
  const std::string_view invariant = traits.batch_invariant ? "_invariant" : "";
  const bool has_mask = traits.kind == KernelKind::plan || traits.kind == KernelKind::dq_product;
  if (!traits.is_main())
    return fmt::format("attnjit_{}{}{}{}{}", names.symbol, dims,
                       has_mask ? fmt::format("_{}", mask_names.of(spec.mask)) : "",
                       feature_suffix(spec.forward()), invariant);
  const KernelFamily& family = family_of(traits);
  return fmt::format("attnjit_{}{}{}{}_{}{}_{}x{}{}{}", family.name(), dims,
                     traits.values_in_keys ? "_latent" : "", family.name_suffix(traits),
                     mask_names.of(spec.mask), feature_suffix(spec), traits.tile_rows,
                     traits.block_keys, traits.splits_sums() ? "_split" : invariant,
                     traits.traced ? "_traced" : "");
}

}  // namespace attnjit
