// What the option table (table.py) does for a call. The definitions are generated from it.
#pragma once

#include <attnjit/attnjit.h>

#include "spec/view.hpp"

namespace attnjit {

struct Call;
struct BackwardCall;
struct AppendCall;
struct ConvertCall;

/// Checks each number's range and each vector, stores them in the call, and sets the Spec's flags.
/// The call must already know its batch size and heads, which give the vectors' lengths.
void read_options(const attnjit_forward_args& args, Call& call);
void read_options(const attnjit_backward_args& args, BackwardCall& call);
void read_options(const attnjit_append_args& args, AppendCall& call);
void read_options(const attnjit_convert_args& args, ConvertCall& call);

/// Throws `unsupported` if a forward call has an option that has no gradient.
void refuse_forward_only(const attnjit_forward_args& args);

/// Throws `unsupported` for an option that needs sequences or the positions of keys, which a call
/// with key_indices lacks.
void refuse_positional_options(const attnjit_forward_args& args);

/// Lists the tensor of every row that names one in the call.
void add_tensors(const Call& call, ViewList& list);
void add_tensors(const BackwardCall& call, ViewList& list);
void add_tensors(const AppendCall& call, ViewList& list);
void add_tensors(const ConvertCall& call, ViewList& list);

/// Lists only those that the call always writes.
void add_outputs(const Call& call, ViewList& list);
void add_outputs(const BackwardCall& call, ViewList& list);
void add_outputs(const AppendCall& call, ViewList& list);
void add_outputs(const ConvertCall& call, ViewList& list);

/// Lists only those that the masks depend on.
void add_mask_tensors(const Call& call, ViewList& list);

}  // namespace attnjit
