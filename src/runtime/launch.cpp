#include "runtime/launch.hpp"

#include <algorithm>
#include <utility>

#include "attention/tile.hpp"
#include "resolve/hopper.hpp"
#include "runtime/params.hpp"

namespace attnjit {
namespace {

constexpr std::size_t counter_bytes = 16;
constexpr int most_multiprocessors = 144;  // Of any Hopper GPU.

std::size_t record_bytes(int workers) {
  return (2 * sizeof(device::Tile) * workers + 15) / 16 * 16;
}

std::size_t split_bytes(const Traits& traits, int workers) {
  return record_bytes(workers) +
         2 * sizeof(float) * workers * traits.tile_rows * (traits.spec.v_head_dim + 4);
}

/// Equal tiles that keep most workers busy saturate the memory as they are, and need no merge.
bool is_worth_splitting(const Call& call, const Resolution& resolution, int workers) {
  if (call.spec.layout != Layout::dense) return true;
  const std::int64_t tiles = resolution.tiles.count;
  const std::int64_t rounds = (tiles + workers - 1) / workers;
  return call.batch.max_k > 2 * resolution.traits.block_keys && 10 * tiles < 9 * rounds * workers;
}

/// The caller's workspace, or stream-ordered memory that is freed behind the call.
class Scratch {
 public:
  Scratch(const Driver& driver, const Context& context, const View& given, std::size_t bytes,
          void* stream)
      : driver_(driver), stream_(stream), owned_(bytes > 0 && given.empty()) {
    if (!owned_ && std::cmp_less(given.end_byte, bytes)) {
      refuse("workspace_bytes", given.end_byte,
             fmt::format("pass at least {}, as query() says, or no workspace", bytes));
    }
    data_ = static_cast<char*>(owned_ ? driver.allocate(context, bytes, stream) : given.data);
  }

  ~Scratch() {
    if (owned_) driver_.release(data_, stream_);
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  char* data() const { return data_; }

 private:
  const Driver& driver_;
  void* stream_;
  bool owned_;
  char* data_;
};

void map_tensors(const Driver& driver, const Call& call, const Traits& traits,
                 device::HopperForwardParams& params) {
  const device::ForwardParams& forward = params.forward;
  // Heads vary fastest in a tile, so they come before the rows in Q's map.
  driver.map_tensor(params.q, call.q.permuted({batch_axis, head_axis, row_axis, column_axis}),
                    forward.packing.heads, forward.packing.queries);
  // An empty tensor can have no map. Every key is hidden then, so any memory stands in.
  const int keys = call.spec.layout == Layout::paged ? forward.pages.piece : traits.block_keys;
  driver.map_tensor(params.k, call.k.empty() ? call.q : call.k, keys, 1);
  driver.map_tensor(params.v, call.v.empty() ? call.q : call.v, keys, 1);
}

}  // namespace

LaunchPlan plan_launch(const Call& call, const Resolution& resolution, int multiprocessors) {
  const Traits& traits = resolution.traits;
  const int workers = multiprocessors - call.sm_margin;
  const auto tiles = static_cast<int>(resolution.tiles.count);
  if (traits.family == Family::simt) return {call.sm_margin > 0 ? std::min(tiles, workers) : tiles};
  if (traits.hopper.split && is_worth_splitting(call, resolution, workers))
    return {workers, true, split_bytes(traits, workers)};
  return {std::min(tiles, workers), false, call.spec.layout == Layout::dense ? 0 : counter_bytes};
}

std::size_t largest_workspace(const Spec& spec, Target target) {
  if (hopper::obstacle(spec, target)) return 0;
  return split_bytes(hopper::merge_traits(spec, target), most_multiprocessors);
}

void launch_forward(const Driver& driver, const Context& context, const Call& call,
                    const Resolution& resolution, const LaunchPlan& plan, LoadedKernels kernels,
                    void* stream) {
  const Traits& traits = resolution.traits;
  device::HopperForwardParams params{{}, {}, {}, pack_params(call, resolution)};
  if (traits.family == Family::simt) {
    driver.launch({kernels.forward, plan.blocks, traits.threads, traits.shared_bytes,
                   &params.forward, stream, false});
    return;
  }

  map_tensors(driver, call, traits, params);
  const Scratch scratch(driver, context, call.workspace, plan.workspace_bytes, stream);
  device::WorkspaceParams& workspace = params.forward.workspace;
  if (plan.merges) {
    workspace.records = scratch.data();
    workspace.partials = reinterpret_cast<float*>(scratch.data() + record_bytes(plan.blocks));
  } else if (plan.workspace_bytes > 0) {
    workspace.counter = reinterpret_cast<device::u32*>(scratch.data());
    driver.clear_word(workspace.counter, stream);
  }
  driver.launch(
      {kernels.forward, plan.blocks, traits.threads, traits.shared_bytes, &params, stream, true});
  if (plan.merges)
    driver.launch(
        {kernels.merge, plan.blocks, hopper::merge_threads, 0, &params.forward, stream, true});
}

}  // namespace attnjit
