#include "resolve/hopper.hpp"

#include "resolve/packing.hpp"

namespace attnjit::hopper {
namespace {

constexpr int warpgroup_rows = 64;
constexpr int warpgroup_threads = 128;
constexpr int copy_alignment = 16;  // Bytes, for the copy engine and for the output's stores.
constexpr std::int64_t copy_stride_limit = std::int64_t{1} << 40;
constexpr int barrier_and_queue_bytes = 1024;
constexpr int shared_memory_bytes = 227 * 1024;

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

/// Rows in shared memory are whole chunks of 64 columns.
int row_bytes(int columns) { return (columns + 63) / 64 * 128; }

/// Decode, or any call with long keys and too few tiles to fill half a GPU.
bool suits_split(const Call& call) {
  const Batch& batch = call.batch;
  const std::int64_t tiles = cut_tiles(call, warpgroup_rows).count;
  if (tiles > View::max_extent / (batch.kv_capacity / 64 + 1))
    return false;  // Blocks are counted in 32 bits.
  if (std::int64_t{batch.max_q} * call.group() <= warpgroup_rows) return true;
  return tiles <= 128 && batch.max_k >= 2048 && batch.max_k / 8 >= batch.max_q;
}

/// The warpgroups divide what the block starts with: 3 x 168 or 4 x 128 registers a thread.
std::pair<int, int> divide_registers(const Spec& spec, int consumers) {
  if (consumers == 3) return {32, 160};
  if (spec.layout == Layout::dense && spec.mask <= MaskKind::causal) return {40, 232};
  return {56, 224};
}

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

Shape classify(const Call& call) {
  // One plan and no split, so that a row's sums never depend on the rest of the batch.
  if (call.batch_invariant) return Shape::plain;
  if (suits_split(call)) return Shape::split;

  const Masking& mask = call.mask;
  constexpr int narrow_keys = 256;
  const bool narrow_window =
      mask.left >= 0 && mask.right >= 0 && mask.left <= narrow_keys - mask.right;
  if (narrow_window || (mask.chunk > 0 && mask.chunk <= narrow_keys)) return Shape::narrow;

  // Taller tiles are about a fifth faster, which their padding must not eat. On a diagonal they
  // also compute more hidden scores, and only long rows make up for that.
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  const auto padded = [&](std::int64_t tile) { return (rows + tile - 1) / tile * tile; };
  const bool little_padding = 5 * padded(192) <= 6 * padded(128);
  const bool little_hidden = call.spec.mask == MaskKind::none || call.batch.max_k >= 2048;
  return little_padding && little_hidden ? Shape::tall : Shape::plain;
}

Rule rule(const Spec& spec, Shape shape) {
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  if (shape == Shape::split) {
    const int keys = (widest <= 128 ? 128 : 64) / (spec.bias ? 2 : 1);
    const int stage_bytes = keys * (row_bytes(spec.head_dim) + row_bytes(spec.v_head_dim));
    const int q_stages = spec.head_dim <= 192 ? 2 : 1;
    const int free_bytes = shared_memory_bytes - barrier_and_queue_bytes -
                           q_stages * warpgroup_rows * row_bytes(spec.head_dim);
    return {{.warpgroups = 1,
             .block_keys = keys,
             .q_stages = q_stages,
             .kv_stages = std::min(free_bytes / stage_bytes, 4),
             .split = true},
            "few queries are bound by memory, so their keys are split evenly over the GPU"};
  }
  const bool narrow = shape == Shape::narrow && spec.mask >= MaskKind::window;
  if (widest <= 128 && (narrow || spec.bias)) {
    return {{.warpgroups = 2, .block_keys = 64, .q_stages = 2, .kv_stages = 4},
            spec.bias ? "smaller blocks leave registers for the bias"
                      : "smaller blocks waste less at a narrow window's edges"};
  }
  // With three consumers, the producer has too few registers for anything but the fixed schedule.
  const bool tall = shape == Shape::tall && spec.layout == Layout::dense &&
                    spec.mask <= MaskKind::causal && !spec.alibi;
  if (widest <= 64 && tall) {
    return {{.warpgroups = 3, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "narrow heads are bound by softmax, which a third warpgroup hides"};
  }
  if (widest <= 64) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2},
            "taller tiles do not suit this call"};
  }
  if (widest <= 96 && tall) {
    return {{.warpgroups = 3, .block_keys = 96, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "a third warpgroup hides softmax, and has the registers for 96 keys a block"};
  }
  if (widest <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "there is room for a second Q, so the next tile loads during this one"};
  }
  if (spec.bias) {
    return {{.warpgroups = 2, .block_keys = 32, .q_stages = 1, .kv_stages = 4},
            "smaller blocks leave registers for the bias"};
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
  const auto [producer_registers, consumer_registers] = divide_registers(spec, plan.warpgroups);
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
      .producer_registers = producer_registers,
      .consumer_registers = consumer_registers};
}

Traits merge_traits(const Spec& spec, Target target) {
  return {.spec = {spec.dtype, spec.v_head_dim, spec.v_head_dim},
          .target = target,
          .family = Family::hopper,
          .stage = Stage::merge,
          .tile_rows = warpgroup_rows,
          .threads = merge_threads,
          .hopper = {}};
}

}  // namespace attnjit::hopper
