#include "resolve/limits.hpp"

#include "resolve/hopper/rules.hpp"
#include "resolve/warp/rules.hpp"

namespace attnjit {
namespace {

constexpr int copy_alignment = 16;  // Bytes, for the copies and for the output's stores.
constexpr std::int64_t copy_stride_limit = std::int64_t{1} << 40;
constexpr int widest_keys = 576;
constexpr int widest_values = 512;
constexpr int widest_backward = 256;

template <class Value>
Error unsupported(Family family, std::string field, const Value& value, std::string_view need) {
  return {ErrorCode::unsupported, std::move(field), fmt::to_string(value),
          fmt::format("the {} family needs {}", family_names.of(family), need)};
}

std::optional<Error> layout_obstacle(Family family, const View& view) {
  if (view.empty()) return std::nullopt;
  if (view.address() % copy_alignment != 0) {
    return unsupported(family, fmt::format("{}.data", view.name), view.data, "16-byte alignment");
  }
  const auto field = [&](int axis) { return view.field("strides", axis); };
  if (view.strides[column_axis] != 1) {
    return unsupported(family, field(column_axis), view.strides[column_axis], "a last stride of 1");
  }
  for (const int axis : {batch_axis, row_axis, head_axis}) {
    const std::int64_t bytes = view.strides[axis] * element_bytes(view.dtype);
    if (bytes < 0 || bytes >= copy_stride_limit || bytes % copy_alignment != 0) {
      return unsupported(family, field(axis), view.strides[axis],
                         "strides that are multiples of 16 bytes, from 0 up to 2^40");
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Error> obstacle(Family family, const Spec& spec, Target target) {
  if (family == Family::hopper && !target.is_hopper())
    return unsupported(family, "the target", target.name(), "sm_90a");
  if (family == Family::warp) {
    const auto hardware = warp::Hardware::of(target);
    if (!hardware)
      return unsupported(family, "the target", target.name(), "matrix units that it knows");
    if (!hardware->multiplies(DType::bf16) &&
        (spec.dtype == DType::bf16 || spec.v_dtype() == DType::bf16))
      return unsupported(family, spec.dtype == DType::bf16 ? "dtype" : "the dtype of v", "bf16",
                         "fp16 before sm_80");
    if (spec.backward && spec.dtype == DType::fp16 && hardware->unit == MatrixUnit::cdna2)
      return unsupported(family, "dtype", "fp16",
                         "bf16 for gradients on gfx90a, which takes small fp16 numbers for 0");
  }
  if (spec.dtype == DType::fp32) return unsupported(family, "dtype", "fp32", "16 or 8 bits");
  if (spec.dump)
    return unsupported(family, "scores or probabilities", "given", "to keep them in registers");
  if (spec.backward && std::max(spec.head_dim, spec.v_head_dim) > widest_backward)
    return unsupported(family, spec.head_dim > widest_backward ? "head_dim" : "v_head_dim",
                       std::max(spec.head_dim, spec.v_head_dim), "at most 256 for gradients");
  if (spec.head_dim % 8 != 0 || spec.head_dim > widest_keys)
    return unsupported(family, "head_dim", spec.head_dim, "a multiple of 8 up to 576");
  if (spec.v_head_dim % 8 != 0 || spec.v_head_dim > widest_values)
    return unsupported(family, "v_head_dim", spec.v_head_dim, "a multiple of 8 up to 512");
  if (is_quantised(spec.k_dtype()) && spec.head_dim % 16 != 0)
    return unsupported(family, "head_dim", spec.head_dim, "a multiple of 16 for an 8-bit K");
  if ((is_quantised(spec.v_dtype()) || is_quantised(spec.out_dtype())) && spec.v_head_dim % 16 != 0)
    return unsupported(family, "v_head_dim", spec.v_head_dim,
                       "a multiple of 16 for an 8-bit V or output");
  if (family == Family::hopper && hopper::is_wide(spec) && spec.v_head_dim <= 64)
    return unsupported(family, "v_head_dim", spec.v_head_dim,
                       "more than 64 beside a head_dim above 256");
  return std::nullopt;
}

std::optional<Error> obstacle(Family family, const Call& call, Target target) {
  if (auto found = obstacle(family, call.spec, target)) return found;
  for (const View* view : {&call.q, &call.k, &call.v, &call.out}) {
    if (auto found = layout_obstacle(family, *view)) return found;
  }
  return std::nullopt;
}

std::optional<Error> obstacle(Family family, const BackwardCall& call, Target target) {
  if (auto found = obstacle(family, call.forward.spec, target)) return found;
  for (const View* view : call.matrices()) {
    if (auto found = layout_obstacle(family, *view)) return found;
  }
  return std::nullopt;
}

}  // namespace attnjit
