#pragma once

#include "spec/call.hpp"

namespace attnjit {

/// A warp takes a whole row at a time.
inline constexpr int max_quantized_head_dim = 256;

/// Reads the name of the dtype that Q and K are to take.
DType checked_quantize(std::string_view field, std::string_view name);

/// Throws if the spec quantises, and has something else that rules that out.
void check_quantize(std::string_view field, const Spec& spec);

/// The same for a call, whose spec it completes.
void check_quantize(const attnjit_forward_args& args, Call& call);

/// For a spec that quantises: that of the call on its 8-bit copies.
Spec spec_of_copies(const Spec& spec, bool quantises_v);

}  // namespace attnjit
