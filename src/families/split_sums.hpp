// Splits the sums over the queries that give dK and dV. A block of keys is shared among several
// CTAs where too few blocks would leave SMs idle, and a sum that is too long for the tensor cores
// goes in stretches. Either way the results meet in fp32 in the workspace.
//
// The rule reads the call and the target, never the GPU or `sm_margin`, so those change no bit.
#pragma once

#include "families/family.hpp"

namespace attnjit {

/// How far apart the keys of one query may lie, under a window or chunks. Otherwise it is huge.
std::int64_t band_width(const Masking& mask);

/// The queries of one head that a block of keys meets, on average.
std::int64_t mean_queries_met(const Call& call, int block_keys);

/// The kernel that splits its sums, and is otherwise the same. Empty if the family has none.
std::optional<Traits> with_split_sums(const Traits& backward);

/// The CTAs that share each block of keys. With 0 the call needs no split, and with 1 it needs only
/// the stretches, or its rounds' turns.
int count_sum_parts(const Call& call, const Traits& backward, Rounds rounds = {});

/// A round's pieces of work, and the room for their partial dK and dV.
std::int64_t count_key_pieces(const Call& call, const Pass& pass);
std::size_t partial_dkv_bytes(const Call& call, int parts, Rounds rounds = {});

/// Enough for this call, and for the splits that fill the GPU in smaller ones.
std::size_t max_partial_dkv_bytes(const Call& call, const Traits& backward);

/// Gives the parameters the workspace of the main kernel's step.
device::BackwardParams& pack_backward_step(const Dispatch& dispatch);

}  // namespace attnjit
