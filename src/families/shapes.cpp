#include "families/shapes.hpp"

#include "families/tiles.hpp"

namespace attnjit {
namespace {

constexpr int decode_rows = 64;

/// Decode, or a dense call with long keys and too few tiles to fill half a GPU. With lengths on the
/// device, the kernels for prefill split keys too.
bool suits_split_kv(const Call& call) {
  const Batch& batch = call.batch;
  if (batch.max_q <= max_decode_queries(call.group(), ShapeClass::split_kv)) return true;
  return call.spec.layout == Layout::dense && batch.max_k >= 2048 &&
         batch.max_k / 8 >= batch.max_q && cut_tiles(call, decode_rows).count <= 128;
}

/// Whether a tile of 128 rows by 128 keys would meet several cells of a given block mask.
bool has_fine_cells(const Call& call) {
  constexpr int usual_size = 128;
  const Masking& mask = call.mask;
  if (!mask.cells.given() || call.spec.bias) return false;  // A bias has tiles of its own.
  const std::int64_t sharing_heads = mask.cells.shape[head_axis] > 1 ? 1 : call.group();
  return mask.cell_keys < usual_size || mask.cell_queries * sharing_heads < usual_size;
}

}  // namespace

ShapeClass classify_shape(const Call& call) {
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  if (suits_split_kv(call)) return rows <= few_rows ? ShapeClass::few_rows : ShapeClass::split_kv;

  const Masking& mask = call.mask;
  constexpr int narrow_keys = 256;
  const bool narrow_window =
      mask.left >= 0 && mask.right >= 0 && mask.left <= narrow_keys - mask.right;
  const bool narrow_chunks = mask.chunk > 0 && mask.chunk <= narrow_keys;
  return narrow_window || narrow_chunks || has_fine_cells(call) ? ShapeClass::narrow
                                                                : ShapeClass::plain;
}

bool has_growing_tiles(const Call& call) {
  return call.spec.mask == MaskKind::causal && call.batch.max_k / 2 < call.batch.max_q;
}

int max_decode_queries(int group, ShapeClass shape) {
  return shape == ShapeClass::few_rows ? few_rows / group : std::max(decode_rows / group, 4);
}

bool may_have_many_decodes(const Call& call) {
  const Batch& batch = call.batch;
  // Each head of each sequence counts, and one wider than 128 counts for more.
  const std::int64_t columns =
      std::int64_t{batch.size} * call.kv_heads() * std::max(call.spec.head_dim, 128);
  return batch.q_starts.given() && columns / 128 >= 48 && batch.max_k >= 1024 &&
         batch.max_k > batch.max_q;
}

Spec planned_spec(Spec spec) {
  if (spec.layout == Layout::dense) spec.layout = Layout::ragged;
  return spec;
}

}  // namespace attnjit
