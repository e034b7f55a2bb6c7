// The helper that transposes an FP8 V into the workspace, for the loop of long FP8 prefill.
#pragma once

#include "families/step.hpp"

namespace attnjit::hopper {

/// Whether enough queries see each key to pay for the copy, and the call can have one.
bool pays_to_transpose(const Call& call);

extern const StepType transpose_v_step;

}  // namespace attnjit::hopper
