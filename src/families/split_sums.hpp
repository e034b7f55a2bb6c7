// Splits the sums over the queries that give dK and dV. A block of keys is shared among several
// CTAs where too few blocks would leave SMs idle, and a sum that is too long for the tensor cores
// goes in stretches. Either way the results meet in fp32 in the workspace.
//
// The rule reads the call and the target, never the GPU or `sm_margin`, so those change no bit.
#pragma once

#include "families/family.hpp"

namespace attnjit {

/// The queries of one head that a block of keys meets in the band of a window or a chunk.
std::int64_t queries_in_band(const Call& call, int block_keys);

/// Under a causal mask the blocks' work falls evenly to nothing, unless a window levels it.
bool has_falling_work(const Call& call, std::int64_t queries_in_band);

/// The kernel that splits its sums, and is otherwise the same. Empty if the family has none.
std::optional<Traits> with_split_sums(const Traits& backward);

/// The CTAs that share each block of keys. With 0 the call needs no split, and with 1 it needs only
/// the stretches.
int count_sum_parts(const Call& call, const Traits& backward);

/// The pieces of work, and the room for their partial dK and dV, in a pass that may split its sums.
std::int64_t count_key_pieces(const Call& call, const Pass& pass);
std::size_t partial_dkv_bytes(const Call& call, int parts);

/// Enough for this call, and for the splits that fill the GPU in smaller ones.
std::size_t max_partial_dkv_bytes(const Call& call, const Traits& backward);

/// Gives the parameters the workspace of the main kernel's step.
device::BackwardParams& pack_backward_step(const Dispatch& dispatch);

}  // namespace attnjit
