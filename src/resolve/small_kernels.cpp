#include "resolve/small_kernels.hpp"

namespace attnjit::common {
namespace {

/// The dims only make the spec one that a deployment file can name.
Traits traits(Stage stage, Layout layout, Target target) {
  return {.spec = {.head_dim = 64, .v_head_dim = 64, .layout = layout},
          .target = target,
          .stage = stage,
          .block_keys = 1,
          .threads = threads,
          .least_blocks = 2,
          .hopper = {}};
}

/// A kernel that reads lengths on the device serves those on the host too.
Layout on_device(Layout layout) { return layout == Layout::paged ? layout : Layout::ragged; }

}  // namespace

Traits merge_traits(const Spec& spec, Target target) {
  Spec plain{spec.out_dtype(), spec.v_head_dim, spec.v_head_dim};
  plain.set_out_dtype(plain.dtype);
  return {.spec = plain,
          .target = target,
          .stage = Stage::merge,
          .threads = merge_threads(target),
          .least_blocks = 5,  // That leaves it few enough registers to sit beside a split kernel.
          .hopper = {}};
}

Traits survey_traits(const Spec& spec, Target target) {
  Traits survey = traits(Stage::survey, on_device(spec.layout), target);
  survey.spec.mask = MaskKind::prefix;
  survey.spec.tree_mask = spec.tree_mask;
  survey.spec.bit_mask = spec.bit_mask;
  survey.spec.bool_mask = spec.bool_mask;
  survey.spec.block_mask = spec.block_mask;
  if (!spec.mods.mask.empty())
    survey.spec.mods = {.mask = spec.mods.mask, .inputs = spec.mods.inputs};
  return survey;
}

Traits reset_traits(Target target) { return traits(Stage::reset, Layout::ragged, target); }

Traits append_traits(Layout layout, Target target) {
  return traits(Stage::append, on_device(layout), target);
}

Traits merge_states_traits(Target target) {
  return traits(Stage::merge_states, Layout::dense, target);
}

Traits convert_traits(Target target) { return traits(Stage::convert, Layout::dense, target); }

}  // namespace attnjit::common
