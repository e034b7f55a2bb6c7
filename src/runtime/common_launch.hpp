// Queues the kernels that belong to no family.
#pragma once

#include "runtime/queue.hpp"
#include "spec/append_call.hpp"
#include "spec/convert_call.hpp"
#include "spec/merge_call.hpp"

namespace attnjit {

/// Whether these kernels can take its rows eight elements at a time.
bool moves_in_pieces(const View& view);

void launch_survey(const Queue& queue, void* function, device::ForwardParams& params);

/// `rotated_q` is where the queries go, if the call rotates them.
void launch_append(const Queue& queue, void* function, const Call& call, const View& rotated_q);
void launch_append(const Queue& queue, void* function, const AppendCall& call);

void launch_merge_states(const Queue& queue, void* function, const MergeCall& call);

void launch_convert(const Queue& queue, void* function, const ConvertCall& call);

}  // namespace attnjit
