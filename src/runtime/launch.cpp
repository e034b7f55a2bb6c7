#include "runtime/launch.hpp"

#include <algorithm>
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

device::ForwardParams pack(const Call& call) {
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
          .mask = {call.offset}};
}

}  // namespace

void launch_forward(const Driver& driver, const Device& device, const Call& call,
                    const Traits& traits, void* function, void* stream) {
  device::HopperForwardParams params{{}, {}, {}, pack(call)};
  Launch launch{.function = function,
                .blocks = static_cast<int>(tile_count(call, traits)),
                .threads = traits.threads,
                .shared_bytes = traits.shared_bytes,
                .params = &params.forward,
                .stream = stream,
                .starts_early = false};
  if (traits.family == Family::hopper) {
    driver.map_tensor(params.q, call.q, traits.tile_rows);
    // An empty tensor can have no map. Every key is hidden then, so any memory stands in.
    driver.map_tensor(params.k, call.k.empty() ? call.q : call.k, traits.block_keys);
    driver.map_tensor(params.v, call.v.empty() ? call.q : call.v, traits.block_keys);
    launch.params = &params;
    launch.starts_early = true;
  }
  if (traits.family == Family::hopper || call.sm_margin > 0) {
    launch.blocks = std::min(launch.blocks, device.multiprocessors - call.sm_margin);
  }
  driver.launch(launch);
}

}  // namespace attnjit
