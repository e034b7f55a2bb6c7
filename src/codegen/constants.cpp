#include "codegen/constants.hpp"

#include <algorithm>

namespace attnjit {
namespace {

/// Each flag of a Spec is a constant of the same name, but for these.
void add_spec_flags(const Spec& spec, std::vector<Constant>& all) {
  for (const SpecFlag& flag : spec_flags) {
    // `sparse` covers the first, and the second selects a template.
    if (flag.member == &Spec::block_mask || flag.member == &Spec::backward) continue;
    std::string_view name = flag.name;
    if (flag.member == &Spec::tree_mask) name = "tree";
    if (flag.member == &Spec::dump) name = "dump";
    all.push_back(Constant::flag(name, spec.*flag.member));
  }
}

}  // namespace

std::vector<Constant> constants(const Traits& traits) {
  const Spec& spec = traits.spec;
  const auto flag = Constant::flag;
  const KvFormat format = traits.widened_first ? KvFormat::plain : spec.kv_format;
  std::vector<Constant> all{{"head_dim", spec.head_dim},
                            {"v_head_dim", spec.v_head_dim},
                            flag("causal", spec.mask == MaskKind::causal),
                            flag("local", spec.mask >= MaskKind::window),
                            flag("leading_keys", spec.mask == MaskKind::prefix),
                            flag("device_lengths", spec.layout != Layout::dense),
                            flag("paged", traits.reads_pages()),
                            flag("widened_first", traits.widened_first),
                            flag("scaled_rows", format != KvFormat::plain),
                            {"kv_format", static_cast<int>(format)}};
  add_spec_flags(spec, all);
  all.insert(all.end(), {flag("biased", spec.bias.has_value()),
                         flag("sparse", traits.has_block_mask()),
                         flag("reads_mask_bits", traits.reads_mask_bits),
                         flag("mask_mod", !spec.mods.mask.empty()),
                         flag("score_mod", !spec.mods.score.empty()),
                         flag("mod_gradients", !spec.mods.statements().empty()),
                         flag("traced", traits.traced),
                         flag("precise", traits.exact_maths),
                         flag("skips_blocks", traits.skips_blocks),
                         flag("one_block", traits.one_block),
                         flag("scans_keys", traits.scans_keys),
                         flag("split_kv", traits.split_kv),
                         flag("splits_sums", traits.splits_sums()),
                         {"max_sum_steps", traits.max_sum_steps},
                         flag("stores_ds", traits.stores_ds),
                         {"tile_kv_heads", traits.tile_kv_heads},
                         flag("writes_partials", traits.writes_partials()),
                         flag("batch_invariant", traits.batch_invariant),
                         {"output_threads", traits.output_threads},
                         {"subtotal_floats", traits.subtotal_floats},
                         {"tile_rows", traits.tile_rows},
                         {"tile_columns", traits.tile_columns},
                         {"block_keys", traits.block_keys},
                         {"mask_loads", traits.mask_loads},
                         {"threads", traits.threads},
                         {"min_ctas_per_sm", traits.min_ctas_per_sm},
                         {"shared_bytes", traits.shared_bytes}});
  if (traits.family())
    std::ranges::copy(family_of(traits).constants(traits), std::back_inserter(all));
  return all;
}

}  // namespace attnjit
