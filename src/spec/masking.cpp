// Checks the masks that are intervals of keys, and finds their kind.
#include "spec/checks.hpp"

namespace attnjit {
namespace {

std::optional<int> checked_offset(const attnjit_forward_args& args) {
  if (args.offset != 0 && is_given(args.offsets))
    refuse("offset", args.offset, "pass either it or offsets");
  if (args.mask_alignment == ATTNJIT_ALIGN_TOP_LEFT) return args.offset;
  if (args.offset != 0 || is_given(args.offsets)) {
    refuse("mask_alignment", "bottom-right", "make it top-left, from which an offset counts");
  }
  return std::nullopt;
}

void check_window(const attnjit_forward_args& args, Masking& mask) {
  if (args.has_window != 0) {
    mask.left = args.window_left;
    mask.right = args.window_right;
  } else if (args.window_left != 0 || args.window_right != 0) {
    refuse("has_window", 0, "set it to 1 for the window to count");
  }
  // A causal mask is a window that ends at the query. In a tree it is not: the window then
  // compares the nodes' positions, while the causal mask still compares their indices.
  if (mask.causal && !is_given(args.tree_positions)) mask.right = 0;
}

MaskKind kind_of(const Masking& mask, bool has_prefix, bool has_positions) {
  if (has_prefix || mask.sink_tokens > 0) return MaskKind::prefix;
  if (mask.left >= 0 || mask.right >= (has_positions ? 0 : 1) || mask.chunk > 0)
    return MaskKind::window;
  return mask.right == 0 || mask.causal ? MaskKind::causal : MaskKind::none;
}

View checked_ranges(const attnjit_forward_args& args, const Call& call) {
  constexpr std::string_view name = "bidirectional_ranges";
  const View ranges = View::checked(name, args.bidirectional_ranges, 3, "[batch, ranges, 2]")
                          .permuted({0, 1, 3, 2});
  require_dtype(ranges, DType::int32, "which is what the kernels read");
  require_broadcast(ranges, batch_axis, call.batch.size, "the batch size, or 1");
  require_extent(ranges, column_axis, 2, "for the first key of a range and the key after its last");
  if (is_given(args.tree_positions))
    fail(ErrorCode::unsupported, name, "given with tree_positions",
         "leave them out of a tree's call, since no draft token lies in one");
  return ranges;
}

}  // namespace

void check_mask(const attnjit_forward_args& args, Call& call) {
  Masking& mask = call.mask;
  mask.offset = checked_offset(args);
  check_window(args, mask);
  if (mask.key_start > 0 && mask.chunk == 0)
    refuse("key_start", mask.key_start, "pass it only with the chunk that it shifts");
  if (mask.prefix > 0 && is_given(args.prefixes))
    refuse("prefix", mask.prefix, "pass either it or prefixes");
  call.spec.mask =
      kind_of(mask, mask.prefix > 0 || is_given(args.prefixes), is_given(args.tree_positions));
  if (call.spec.bidirectional_ranges) mask.ranges = checked_ranges(args, call);
}

}  // namespace attnjit
