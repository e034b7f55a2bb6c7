// The host's side of split-KV: how many CTAs share a pass, how a dense batch is cut, and the memory
// that their results take. A batch with lengths on the device is cut there.
#pragma once

#include "families/step.hpp"

namespace attnjit {

/// The grid of a kernel that can write partial results.
Grid split_kv_grid(const Job& job, const Pass& pass);

std::size_t split_kv_bytes(const Traits& traits, const Grid& grid);

/// Enough for any of the family's kernels for the spec.
std::size_t max_split_kv_bytes(const Traits& main);

/// Points the kernel to its workspace, and gives it the cut of a dense batch.
void pack_split_kv(device::ScheduleParams& params, const Dispatch& dispatch);

/// A kernel that splits keys has blocks of such a size.
device::PowerOfTwo split_block_keys(const Traits& traits);

/// The warps that it takes to merge a row of O.
int count_row_jobs(const Traits& traits);

}  // namespace attnjit
