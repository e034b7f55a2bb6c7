// The rules for a backward kernel that stores dS, two bytes a score, for another to make dQ from.
// Like those of split sums, they read only the call.
#pragma once

#include "families/family.hpp"

namespace attnjit {

/// The room for one round's dS: from 512 MiB up to 1 GiB, as the keys grow.
std::size_t round_bytes(const Call& call, const Traits& backward);

/// As few rounds as fit the room. Empty if not even one tile of each sequence does. They trust
/// `max_k` where that saves rounds, as it does in a ragged batch of many sequences.
std::optional<Rounds> plan_rounds(const Call& call, const Traits& backward, std::size_t room);

/// Whether these rounds beat a kernel that adds to dQ as it goes.
bool do_rounds_pay(const Call& call, const Traits& backward, Rounds rounds);

std::size_t stored_ds_bytes(const Call& call, const Traits& backward, Rounds rounds);

/// Enough for this call and for smaller ones.
std::size_t max_stored_ds_bytes(const Call& call, const Traits& backward);

/// What a kernel that stores no dS takes: all heads and tiles of its sequences.
device::Round whole_round(const Call& call, Rounds rounds);

device::Round pack_round(const Dispatch& dispatch, char* d_s);

}  // namespace attnjit
