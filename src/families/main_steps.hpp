// The steps of the main kernels. A family whose kernels take more than these parameters builds its
// own steps from the parts below.
#pragma once

#include "families/step.hpp"

namespace attnjit {

/// HIP counts a launch's threads in 32 bits, so larger grids loop over their tiles.
inline constexpr int max_grid_ctas = 1 << 22;

/// The kernel takes ForwardParams.
extern const StepType forward_step;

/// The kernel takes BackwardParams. Unless it adds to an accumulator of dQ, it makes a pass over
/// the keys and another over the queries.
extern const StepType backward_step;

inline constexpr std::string_view two_pass_reason = "one pass gives dK and dV, and another dQ";
inline constexpr std::string_view one_pass_reason =
    "one pass over the scores gives all three gradients";

// For the step that rounds an accumulator into dQ.
bool has_dq_accumulator(const Traits& main);
std::optional<StepSize> postprocess_size(const Job& job, const Pass& pass);

/// The grid of a kernel that takes whole tiles.
Grid whole_tile_grid(const Job& job, const Traits& traits, std::int64_t tiles);

std::optional<StepSize> forward_size(const Job& job, const Pass& pass);
std::size_t max_forward_workspace(const Call& call, const Traits& main);

/// Gives the forward parameters the tiles and the sequences of this step's pass.
device::ForwardParams& pack_pass(const Dispatch& dispatch);

/// Gives them those, and the workspace of the main kernel's step.
device::ForwardParams& pack_forward_step(const Dispatch& dispatch);

}  // namespace attnjit
