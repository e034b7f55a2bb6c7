// Picks the kernels for a backward call. These functions are pure.
#pragma once

#include "resolve/resolve.hpp"
#include "spec/backward_call.hpp"

namespace attnjit {

/// In its tiles, each has one head. Throws `unsupported` if the call cannot run as it asks to.
Resolution resolve(const BackwardCall& call, Target target, const Forced& forced = {});

/// Those of the tiles of a main kernel.
Tiles cut_backward_tiles(const Call& call, int tile_rows);

/// Exact for sequences of one length; else an upper bound.
std::int64_t count_key_tiles(const Call& call, int block_keys);

/// The main kernel of each family that a spec's calls can take, the fastest first.
std::vector<Traits> list_main_backward_kernels(const Spec& spec, Target target,
                                               const Forced& forced);

/// Those, and all that may run beside them.
std::vector<Traits> list_backward_kernels(const Spec& spec, Target target, const Forced& forced);

/// The kernels that run beside a main one.
Traits deltas_traits(const Traits& main);
Traits sink_gradient_traits(const Traits& main);
Traits round_queries_traits(const Traits& main);

}  // namespace attnjit
