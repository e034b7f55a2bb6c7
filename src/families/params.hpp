// Turns a checked call into the parameters that all families' kernels take.
#pragma once

#include "families/step.hpp"

namespace attnjit {

device::TensorRef tensor_ref(const View& view);
device::TensorRef byte_tensor_ref(View view);  ///< Its strides count bytes.
device::AnyTensorRef any_tensor_ref(const View& view);
device::Format format_of(const View& view);
float largest_code_of(DType quantised);

/// Whether the small kernels can move its rows eight elements at a time.
bool moves_in_pieces(const View& view);
inline constexpr int piece_elements = 8;

/// The most bytes, up to 16, that a thread can move at a time in the first `columns` of each row.
int word_bytes_of(const View& view, int columns);

/// A contiguous tensor in the workspace.
View workspace_view(char* data, DType dtype, const std::array<int, View::max_rank>& shape);

/// `heads` are those of the tensor that it descales.
device::Descale pack_descale(const DescaleView& view, int heads);

device::BlockMaskParams pack_block_mask(const Call& call, const View& cells, int queries, int keys);

/// All but what the steps add: the grid, the workspace, and a block mask that the call derives.
device::ForwardParams pack_params(const Call& call, const Tiles& tiles = {}, int block_keys = 1);

/// Replaces the fields that depend on the main kernel's tiles.
void pack_tiles(device::ForwardParams& params, const Call& call, const Tiles& tiles,
                int block_keys);

/// Whether all of dK and dV is cleared first. Of packed keys, only the gaps are.
inline bool clears_d_kv(const BackwardCall& call) {
  const Call& forward = call.forward;
  return !call.has_scores() ||
         (forward.spec.layout != Layout::dense && !forward.batch.kv_starts.given());
}

/// The arguments as the first step finds them.
Arguments pack_arguments(const Job& job, const Pass& main);

/// The keys that any query of a dense sequence sees, as blocks of one key.
device::BlockList list_dense_keys(const Call& call);

}  // namespace attnjit
