#include "resolve/hopper.hpp"

namespace attnjit::hopper {
namespace {

constexpr int warpgroup_rows = 64;
constexpr int warpgroup_threads = 128;
constexpr int copy_alignment = 16;  // Bytes, for the copy engine and for the output's stores.
constexpr std::int64_t copy_stride_limit = std::int64_t{1} << 40;
constexpr int barrier_and_queue_bytes = 1024;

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
  const auto field = [&](int axis) { return fmt::format("{}.strides[{}]", view.name, axis); };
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

/// Rows in shared memory are whole chunks of 64 columns.
int row_bytes(int columns) { return (columns + 63) / 64 * 128; }

}  // namespace

std::optional<Error> obstacle(const Spec& spec, Target target) {
  if (!target.is_hopper()) return unsupported("the target", target.name(), "sm_90a");
  if (spec.dtype == DType::fp32) return unsupported("dtype", "fp32", "fp16 or bf16");
  for (const auto& [field, dim] :
       {std::pair("head_dim", spec.head_dim), std::pair("v_head_dim", spec.v_head_dim)}) {
    if (dim % 8 != 0 || dim > 256) return unsupported(field, dim, "a multiple of 8 up to 256");
  }
  return std::nullopt;
}

std::optional<Error> obstacle(const Call& call, Target target) {
  if (auto found = obstacle(call.spec, target)) return found;
  for (const View* view : {&call.q, &call.k, &call.v, &call.out}) {
    if (auto found = layout_obstacle(*view)) return found;
  }
  return std::nullopt;
}

Rows classify(const Call& call) {
  // Taller tiles are about a fifth faster, which their padding must not eat. On a causal diagonal
  // they also compute more hidden scores, and only long rows make up for that.
  const auto padded = [&](std::int64_t rows) { return (call.q_len() + rows - 1) / rows * rows; };
  const bool little_padding = 5 * padded(192) <= 6 * padded(128);
  const bool little_hidden = call.spec.mask == MaskKind::none || call.kv_len() >= 2048;
  return little_padding && little_hidden ? Rows::many : Rows::few;
}

Rule rule(const Spec& spec, Rows rows) {
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  if (widest <= 64 && rows == Rows::many) {
    return {{.warpgroups = 3, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "narrow heads are bound by softmax, which a third warpgroup hides"};
  }
  if (widest <= 64) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2},
            "taller tiles would be too much padding or hidden scores"};
  }
  if (widest <= 96 && rows == Rows::many) {
    return {{.warpgroups = 3, .block_keys = 96, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "a third warpgroup hides softmax, and has the registers for 96 keys a block"};
  }
  if (widest <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "there is room for a second Q, so the next tile loads during this one"};
  }
  if (spec.head_dim <= 192 && spec.v_head_dim <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 1, .kv_stages = 2},
            "128 keys a block leave room for only one Q"};
  }
  return {{.warpgroups = 2, .block_keys = 64, .q_stages = 1, .kv_stages = 2, .take_turns = true},
          "wide heads leave room for only 64 keys a block"};
}

Traits traits(const Spec& spec, Target target, const HopperPlan& plan) {
  const int tile_rows = plan.warpgroups * warpgroup_rows;
  const int q_bytes = tile_rows * row_bytes(spec.head_dim);
  const int kv_bytes = plan.block_keys * (row_bytes(spec.head_dim) + row_bytes(spec.v_head_dim));
  return {
      .spec = spec,
      .target = target,
      .family = Family::hopper,
      .tile_rows = tile_rows,
      .tile_columns = spec.v_head_dim,
      .block_keys = plan.block_keys,
      .threads = (plan.warpgroups + 1) * warpgroup_threads,
      .shared_bytes = plan.q_stages * q_bytes + plan.kv_stages * kv_bytes + barrier_and_queue_bytes,
      .hopper = plan,
      // The warpgroups divide what the block starts with: 3 x 168 or 4 x 128 a thread.
      .producer_registers = plan.warpgroups == 3 ? 32 : 40,
      .consumer_registers = plan.warpgroups == 3 ? 160 : 232};
}

}  // namespace attnjit::hopper
