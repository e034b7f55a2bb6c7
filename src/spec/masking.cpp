// Checks the masks that are intervals of keys, and finds their kind.
#include "spec/checks.hpp"

namespace attnjit {
namespace {

std::optional<int> checked_offset(const attnjit_forward_args& args) {
  const int alignment = args.mask_alignment;
  if (alignment != ATTNJIT_ALIGN_BOTTOM_RIGHT && alignment != ATTNJIT_ALIGN_TOP_LEFT) {
    refuse("mask_alignment", alignment, "use ATTNJIT_ALIGN_BOTTOM_RIGHT or ATTNJIT_ALIGN_TOP_LEFT");
  }
  if (args.offset <= -View::max_extent || args.offset >= View::max_extent)
    refuse("offset", args.offset, "keep it within 2^30 of 0");
  if (args.offset != 0 && is_given(args.offsets))
    refuse("offset", args.offset, "pass either it or offsets");
  if (alignment == ATTNJIT_ALIGN_TOP_LEFT) return args.offset;
  if (args.offset != 0 || is_given(args.offsets)) {
    refuse("mask_alignment", "bottom-right", "make it top-left, from which an offset counts");
  }
  return std::nullopt;
}

void check_window(const attnjit_forward_args& args, Masking& mask) {
  if (args.has_window != 0) {
    require_at_least("window_left", mask.left = args.window_left, -1);
    require_at_least("window_right", mask.right = args.window_right, -1);
  } else if (args.window_left != 0 || args.window_right != 0) {
    refuse("has_window", 0, "set it to 1 for the window to count");
  }
  mask.causal = args.causal != 0;
  // A window goes by a tree's positions, and causality does not.
  if (mask.causal && !is_given(args.tree_positions)) mask.right = 0;
}

MaskKind kind_of(const Masking& mask, bool has_prefix, bool has_positions) {
  if (has_prefix || mask.sink_tokens > 0) return MaskKind::prefix;
  if (mask.left >= 0 || mask.right >= (has_positions ? 0 : 1) || mask.chunk > 0)
    return MaskKind::window;
  return mask.right == 0 || mask.causal ? MaskKind::causal : MaskKind::none;
}

}  // namespace

void check_mask(const attnjit_forward_args& args, Call& call) {
  Masking& mask = call.mask;
  mask.offset = checked_offset(args);
  check_window(args, mask);
  require_at_least("chunk", mask.chunk = args.chunk, 0);
  require_at_least("key_start", mask.key_start = args.key_start, 0);
  require_at_least("sink_tokens", mask.sink_tokens = args.sink_tokens, 0);
  require_at_least("prefix", mask.prefix = args.prefix, 0);
  if (mask.key_start > 0 && mask.chunk == 0)
    refuse("key_start", mask.key_start, "pass it only with the chunk that it shifts");
  if (mask.prefix > 0 && is_given(args.prefixes))
    refuse("prefix", mask.prefix, "pass either it or prefixes");
  check_lengths(mask.offsets, "offsets", args.offsets, call.batch.size);
  check_lengths(mask.prefixes, "prefixes", args.prefixes, call.batch.size);
  call.spec.mask =
      kind_of(mask, mask.prefix > 0 || is_given(args.prefixes), is_given(args.tree_positions));
}

}  // namespace attnjit
