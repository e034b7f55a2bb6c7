// Checks the masks that come as tensors: tree, bits, booleans, packed words and blocks.
#include <cstdlib>

#include "spec/checks.hpp"

namespace attnjit {
namespace {

constexpr int default_cell_size = 128;

void require_bytes(const View& view) {
  if (view.dtype != DType::uint8) require_dtype(view, DType::boolean, "or uint8");
}

void check_tree(const attnjit_forward_args& args, Call& call) {
  Masking& mask = call.mask;
  const bool ragged = call.batch.q_starts.given();
  constexpr std::string_view name = "tree_mask";
  const View& tree = mask.tree =
      ragged ? View::checked(name, args.tree_mask, 2, "[total, words]").permuted({2, 0, 3, 1})
             : View::checked(name, args.tree_mask, 3, "[batch, queries, words]")
                   .permuted({0, 1, 3, 2});
  require_dtype(tree, DType::int32, "with 32 nodes in each word");
  require_broadcast(tree, batch_axis, call.q.shape[batch_axis], "the batch size, or 1");
  require_extent(tree, row_axis, call.q.shape[row_axis], "the number of queries");
  const int words = (call.batch.max_q + 31) / 32;
  if (tree.shape[column_axis] < words)
    require_extent(tree, column_axis, words,
                   "a bit for each of the most queries of a sequence (max_q)");

  mask.tree_positions = checked_token_values("tree_positions", args.tree_positions, call.q, ragged);
  if (!mask.tree_positions.given()) return;
  require_dtype(mask.tree_positions, DType::int32, "which is what the kernels read");
  if (mask.offset)
    refuse("tree_positions", "given with an offset",
           "leave the alignment at bottom-right, since they replace the offset");
}

void check_bits(const Call& call) {
  const Masking& mask = call.mask;
  const Batch& batch = call.batch;
  if (mask.bit_starts.given()) return;
  if (call.spec.layout != Layout::dense)
    refuse("bit_mask_starts", "missing",
           "pass each sequence's first byte, since its lengths are on the device");
  const std::int64_t each = (std::int64_t{batch.max_q} * batch.max_k + 7) / 8;
  if (each > View::max_extent || each * batch.size != mask.bits.shape[0]) {
    refuse("bit_mask.shape[0]", mask.bits.shape[0],
           fmt::format("pass {} bytes for each of the {} sequences", each, batch.size));
  }
}

void check_packed(const attnjit_forward_args& args, Call& call) {
  constexpr std::int64_t longest_stride = View::max_extent / 4;
  const View& packed = call.mask.packed =
      checked_per_cell("packed_mask", args.packed_mask, call, 1, 32);
  require_dtype(packed, DType::int32, "with 32 keys in each word");
  for (const int axis : {row_axis, column_axis}) {
    if (packed.shape[axis] > 1 && std::abs(packed.strides[axis]) > longest_stride)
      refuse("packed_mask.strides", packed.strides[axis],
             fmt::format("keep those of queries and of words within {}", longest_stride));
  }
}

int checked_cell_size(std::string_view field, int given, bool has_cells) {
  if (given != 0 && !has_cells)
    refuse("block_mask", "missing", fmt::format("pass it with {}", field));
  return given == 0 ? default_cell_size : given;
}

}  // namespace

void check_shaped_masks(const attnjit_forward_args& args, Call& call) {
  Masking& mask = call.mask;
  Spec& spec = call.spec;
  if (spec.tree_mask) check_tree(args, call);
  require_with("tree_positions", args.tree_positions, mask.tree, "tree_mask");
  if (spec.bool_mask)
    require_bytes(mask.booleans = checked_per_score("bool_mask", args.bool_mask, call));
  if (spec.packed_mask) check_packed(args, call);

  const bool has_cells = is_given(args.block_mask);
  mask.cell_queries = checked_cell_size("block_mask_queries", args.block_mask_queries, has_cells);
  mask.cell_keys = checked_cell_size("block_mask_keys", args.block_mask_keys, has_cells);
  if (has_cells)
    require_bytes(mask.cells = checked_per_cell("block_mask", args.block_mask, call,
                                                mask.cell_queries, mask.cell_keys));
  spec.drop_needless_flags();

  if (spec.bit_mask) check_bits(call);
  require_with("bit_mask_starts", args.bit_mask_starts, mask.bits, "bit_mask");
}

}  // namespace attnjit
