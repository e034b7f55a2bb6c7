#pragma once

#include "abi/forward.hpp"
#include "resolve/resolve.hpp"

namespace attnjit {

device::TensorRef tensor_ref(const View& view);
device::AnyTensorRef any_tensor_ref(const View& view);
device::Format format_of(const View& view);

/// For a tensor of this many heads.
device::Descale pack_descale(const DescaleView& view, int heads);

/// A call as its kernels take it, but for the workspace and a block mask that it derives.
device::ForwardParams pack_params(const Call& call, const Tiles& tiles, int block_keys);

device::BlockMaskParams pack_block_mask(const Call& call, const View& cells, int queries, int keys);

}  // namespace attnjit
