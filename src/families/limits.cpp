#include "families/limits.hpp"

#include "core/maths.hpp"
#include "spec/demands.hpp"

namespace attnjit {

std::optional<Error> matrix_unit_obstacle(Family family, const Spec& spec, int max_backward_dim) {
  constexpr int max_key_dim = 576;
  constexpr int max_value_dim = 512;
  if (Demands::of(spec).writes_scores)
    return family_needs(family, "scores or probabilities", "given", "to keep them in registers");
  if (spec.backward && std::max(spec.head_dim, spec.v_head_dim) > max_backward_dim)
    return family_needs(family, spec.head_dim > max_backward_dim ? "head_dim" : "v_head_dim",
                        std::max(spec.head_dim, spec.v_head_dim),
                        fmt::format("at most {} for gradients", max_backward_dim));
  if (spec.head_dim > max_key_dim)
    return family_needs(family, "head_dim", spec.head_dim, "at most 576");
  if (spec.v_head_dim > max_value_dim)
    return family_needs(family, "v_head_dim", spec.v_head_dim, "at most 512");
  // Padding mends what follows.
  if (spec.head_dim % 8 != 0)
    return family_needs(family, "head_dim", spec.head_dim, "a multiple of 8");
  if (spec.v_head_dim % 8 != 0)
    return family_needs(family, "v_head_dim", spec.v_head_dim, "a multiple of 8");
  if (is_quantised(spec.k_dtype()) && spec.head_dim % 16 != 0)
    return family_needs(family, "head_dim", spec.head_dim, "a multiple of 16 for an 8-bit K");
  if ((is_quantised(spec.v_dtype()) || is_quantised(spec.out_dtype())) && spec.v_head_dim % 16 != 0)
    return family_needs(family, "v_head_dim", spec.v_head_dim,
                        "a multiple of 16 for an 8-bit V or output");
  return std::nullopt;
}

Spec with_whole_pieces(Spec spec) {
  const bool narrow_values = is_quantised(spec.v_dtype()) || is_quantised(spec.out_dtype());
  spec.head_dim = device::round_up(spec.head_dim, is_quantised(spec.k_dtype()) ? 16 : 8);
  spec.v_head_dim = device::round_up(spec.v_head_dim, narrow_values ? 16 : 8);
  return spec;
}

std::optional<Error> alignment_obstacle(Family family, const View& view) {
  constexpr int alignment = 16;
  constexpr std::int64_t stride_limit = std::int64_t{1} << 40;  // That of a TMA descriptor.
  if (view.empty()) return std::nullopt;
  if (view.address() % alignment != 0)
    return family_needs(family, fmt::format("{}.data", view.name), view.data, "16-byte alignment");
  const auto field = [&](int axis) { return view.field("strides", axis); };
  if (view.strides[column_axis] != 1)
    return family_needs(family, field(column_axis), view.strides[column_axis],
                        "a last stride of 1");
  for (const int axis : {batch_axis, row_axis, head_axis}) {
    const std::int64_t bytes = view.strides[axis] * element_bytes(view.dtype);
    if (bytes < 0 || bytes >= stride_limit || bytes % alignment != 0) {
      return family_needs(family, field(axis), view.strides[axis],
                          "strides that are multiples of 16 bytes, from 0 up to 2^40");
    }
  }
  return std::nullopt;
}

}  // namespace attnjit
