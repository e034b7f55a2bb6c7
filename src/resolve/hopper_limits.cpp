// What the hopper family cannot take.
#include "resolve/hopper.hpp"

namespace attnjit::hopper {
namespace {

constexpr int copy_alignment = 16;  // Bytes, for the copy engine and for the output's stores.
constexpr std::int64_t copy_stride_limit = std::int64_t{1} << 40;
constexpr int widest_keys = 576;
constexpr int widest_values = 512;

template <class Value>
Error unsupported(std::string field, const Value& value, std::string_view need) {
  return {ErrorCode::unsupported, std::move(field), fmt::to_string(value),
          fmt::format("the hopper family needs {}", need)};
}

std::optional<Error> layout_obstacle(const View& view) {
  if (view.empty()) return std::nullopt;
  if (view.address() % copy_alignment != 0) {
    return unsupported(fmt::format("{}.data", view.name), view.data, "16-byte alignment");
  }
  const auto field = [&](int axis) { return view.field("strides", axis); };
  if (view.strides[column_axis] != 1) {
    return unsupported(field(column_axis), view.strides[column_axis], "a last stride of 1");
  }
  for (const int axis : {batch_axis, row_axis, head_axis}) {
    const std::int64_t bytes = view.strides[axis] * element_bytes(view.dtype);
    if (bytes < 0 || bytes >= copy_stride_limit || bytes % copy_alignment != 0) {
      return unsupported(field(axis), view.strides[axis],
                         "strides that are multiples of 16 bytes, from 0 up to 2^40");
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Error> obstacle(const Spec& spec, Target target) {
  if (!target.is_hopper()) return unsupported("the target", target.name(), "sm_90a");
  if (spec.dtype == DType::fp32) return unsupported("dtype", "fp32", "16 or 8 bits");
  if (spec.dump)
    return unsupported("scores or probabilities", "given", "to keep them in registers");
  if (spec.head_dim % 8 != 0 || spec.head_dim > widest_keys)
    return unsupported("head_dim", spec.head_dim, "a multiple of 8 up to 576");
  if (spec.v_head_dim % 8 != 0 || spec.v_head_dim > widest_values)
    return unsupported("v_head_dim", spec.v_head_dim, "a multiple of 8 up to 512");
  if (is_quantised(spec.k_dtype()) && spec.head_dim % 16 != 0)
    return unsupported("head_dim", spec.head_dim, "a multiple of 16 for an 8-bit K");
  if ((is_quantised(spec.v_dtype()) || is_quantised(spec.out_dtype())) && spec.v_head_dim % 16 != 0)
    return unsupported("v_head_dim", spec.v_head_dim, "a multiple of 16 for an 8-bit V or output");
  if (is_wide(spec) && spec.v_head_dim <= 64)
    return unsupported("v_head_dim", spec.v_head_dim, "more than 64 beside a head_dim above 256");
  return std::nullopt;
}

std::optional<Error> obstacle(const Call& call, Target target) {
  if (auto found = obstacle(call.spec, target)) return found;
  for (const View* view : {&call.q, &call.k, &call.v, &call.out}) {
    if (auto found = layout_obstacle(*view)) return found;
  }
  return std::nullopt;
}

}  // namespace attnjit::hopper
