#include "runtime/launch.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "resolve/resolve.hpp"

namespace attnjit {
namespace {

device::TensorRef reference(const View& view) {
  return {view.empty() ? nullptr : view.data, view.strides[batch_axis], view.strides[row_axis],
          view.strides[head_axis], view.strides[column_axis]};
}

device::Scale split_scale(double scale) {
  if (scale == 0) return {1, 0};
  return {static_cast<float>(std::abs(scale) * std::numbers::log2e), scale < 0 ? -1.0F : 1.0F};
}

/// Without a mask all tiles cost the same, and one KV head at a time is kindest to the cache.
/// With one, as many heads as the cache holds are sorted together, to balance the workers.
int heads_per_section(const Call& call, const Device& device) {
  std::int64_t kv_heads = 1;
  if (call.spec.mask != MaskKind::none) {
    const std::int64_t head_bytes = std::int64_t{std::max(call.kv_len(), 1)} * element_bytes(call.spec.dtype) *
                                    (call.spec.head_dim + call.spec.v_head_dim);
    const auto fitting = static_cast<std::uint32_t>(device.l2_bytes / 2 / head_bytes);
    kv_heads = std::bit_floor(std::max(fitting, 1U));
  }
  const std::int64_t heads = kv_heads * (call.heads() / call.kv_heads());
  return static_cast<int>(std::min(heads, std::int64_t{call.batch()} * call.heads()));
}

device::ForwardParams pack(const Call& call, const Traits& traits, const Device& device) {
  const int per_head = tiles_per_head(call, traits);
  return {.q = reference(call.q),
          .k = reference(call.k),
          .v = reference(call.v),
          .out = reference(call.out),
          .lse = reference(call.lse),
          .batch = call.batch(),
          .heads = call.heads(),
          .group = call.heads() / call.kv_heads(),
          .q_len = call.q_len(),
          .kv_len = call.kv_len(),
          .scale = split_scale(call.scale),
          .mask = {call.offset},
          .schedule = {.tiles = call.batch() * call.heads() * per_head,
                       .tiles_per_head = per_head,
                       .heads_per_section = heads_per_section(call, device)}};
}

}  // namespace

void launch_forward(const Driver& driver, const Device& device, const Call& call,
                    const Traits& traits, void* function, void* stream) {
  device::HopperForwardParams params{{}, {}, {}, pack(call, traits, device)};
  Launch launch{.function = function,
                .blocks = params.forward.schedule.tiles * column_slices(traits),
                .threads = traits.threads,
                .shared_bytes = traits.shared_bytes,
                .params = &params.forward,
                .stream = stream,
                .starts_early = false};
  if (traits.family == Family::hopper) {
    driver.map_tensor(params.q, call.q, traits.tile_rows);
    driver.map_tensor(params.k, call.k, traits.block_keys);
    driver.map_tensor(params.v, call.v, traits.block_keys);
    launch.params = &params;
    launch.starts_early = true;
  }
  if (traits.family == Family::hopper || call.sm_margin > 0) {
    launch.blocks = std::min(launch.blocks, device.multiprocessors - call.sm_margin);
  }
  driver.launch(launch);
}

}  // namespace attnjit
