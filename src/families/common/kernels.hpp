// The small kernels that belong to no family. A file of this folder has all of one kernel's host
// side: its traits, its grid and its parameters.
#pragma once

#include "families/step.hpp"
#include "spec/append_call.hpp"
#include "spec/convert_call.hpp"
#include "spec/merge_call.hpp"

namespace attnjit::common {

// Those that are steps of a forward or backward call.

extern const StepType append_step;
extern const StepType derive_block_mask_step;
extern const StepType evaluate_mask_step;
extern const StepType find_reaches_step;
extern const StepType repack_inputs_step;
extern const StepType repack_outputs_step;
extern const StepType quantize_step;
extern const StepType shift_lse_step;  ///< It undoes in the LSE the smoothing of a quantised K.
extern const StepType widen_kv_step;
extern const StepType reset_step;
extern const StepType reset_max_scores_step;
extern const StepType plan_step;
extern const StepType early_plan_step;  ///< For a target whose kernels can start early.
extern const StepType merge_step;
extern const StepType early_merge_step;  ///< For a main kernel that lets the next one start early.
extern const StepType backward_preprocess_step;
extern const StepType sum_dkv_step;
extern const StepType sink_gradient_step;

/// For a call on quantised copies: the shape of its `measurements`, with no address yet.
View measurements_to_quantize(const Call& call);

/// Whether a call over an 8-bit K and V has, by its bounds, the work to repay widening them first.
bool pays_to_widen(const Call& call);

/// Otherwise the device picks the sequences to widen, and another main kernel must take the rest.
bool widens_every_sequence(const Call& call);

/// Whether a call's element masks are the same for several heads, and have room for their answers.
bool pays_to_evaluate_mask(const Call& call);

/// The interval masks, whose hidden cells a kernel may pass over unseen.
device::MaskParams bounds_of_cells(const Call& call, const device::MaskParams& mask);

// Those that are calls of their own.

/// Of `cache`, only its format counts, and with scales its dtype.
Traits append_traits(Layout layout, const Spec& cache, Target target);
void launch_append(const Launcher& launcher, const Call& call);
void launch_append(const Launcher& launcher, const AppendCall& call);

Traits derive_block_mask_traits(const Spec& spec, Target target);
void launch_derive_block_mask(const Launcher& launcher, const Call& call);

Traits reset_traits(Target target);
void reset_max_scores(const Launcher& launcher, const Call& call);

Traits merge_states_traits(Target target);
void launch_merge_states(const Launcher& launcher, const MergeCall& call);

Traits convert_traits(Target target);
void launch_convert(const Launcher& launcher, const ConvertCall& call);

/// Those whose calls have no spec, so that every entry of a deployment covers them. Only an entry
/// with the same format covers appending to a cache that has scales.
inline std::array<Traits, 3> list_specless_kernels(Target target) {
  return {append_traits(Layout::paged, {}, target), merge_states_traits(target),
          convert_traits(target)};
}

}  // namespace attnjit::common
