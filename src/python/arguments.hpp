// Fills a struct of attnjit.h from a Python dict of arguments, since doing that in Python takes
// longer than the launch. Only plain values are taken here. At any other the work stops, and the
// package then makes that value plain or refuses it. _call.py is the other half of this file.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include <attnjit/attnjit.h>

#include "python/dlpack.hpp"
#include "python/interpreter.hpp"

namespace attnjit::python {

/// How to read one framework's tensors.
struct Reader {
  const void* already_read;  ///< The type of bytes that hold an attnjit_tensor, made in Python.
  const dlpack::ExchangeTable* table;  ///< If null, so is the rest.
  const void* tensor_type;
  const void* parameter_type;
  PyObject* is_neg;  ///< The table would pass off a lazily negated view as the tensor under it.
  PyObject* barred_attribute;  ///< If not null, a tensor is not plain where this one is true.
  std::int32_t device_type;
};

/// `places` says where each key of `values` goes. The result is the framework's current stream on
/// the first tensor's device, or nothing if a value is not plain. The caller holds the GIL.
std::optional<void*> fill(const Reader& reader, PyObject* places, PyObject* values, void* args);

/// The structs of a call of attention. Only a backward call uses the second.
struct Arguments {
  attnjit_forward_args forward;
  attnjit_backward_args backward;
};

/// As `fill`, with FlashAttention's conventions. `room` takes the mods' inputs and their gradients.
std::optional<void*> fill_attention(const Reader& reader, PyObject* places, PyObject* call,
                                    Arguments& arguments, std::span<attnjit_mod_input> room);

}  // namespace attnjit::python
