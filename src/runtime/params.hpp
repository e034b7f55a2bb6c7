#pragma once

#include "abi/forward.hpp"
#include "resolve/resolve.hpp"

namespace attnjit {

device::TensorRef tensor_ref(const View& view);

/// A call as its kernels take it, but for the workspace.
device::ForwardParams pack_params(const Call& call, const Resolution& resolution);

}  // namespace attnjit
