#include "resolve/backward.hpp"

#include "resolve/backward_tiles.hpp"
#include "resolve/limits.hpp"
#include "resolve/small_kernels.hpp"

namespace attnjit {
namespace {

/// For a family that has no obstacle.
Traits main_traits(Family family, const Spec& spec, Target target, Target model) {
  if (family == Family::hopper) return hopper::backward_traits(spec, target);
  if (family == Family::simt) return simt::backward_traits(spec, target);
  return warp::backward_traits(spec, target, warp::Hardware::of(model).value());
}

/// Specs that differ only in features share it.
Traits helper_traits(Stage stage, const Traits& main, DType dtype, int head_dim) {
  return {.spec = {.dtype = dtype,
                   .head_dim = head_dim,
                   .v_head_dim = head_dim,
                   .layout = main.spec.layout,
                   .backward = true},
          .target = main.target,
          .stage = stage,
          .block_keys = 1,
          .threads = common::threads,
          .least_blocks = 2,
          .hopper = {}};
}

}  // namespace

Resolution resolve(const BackwardCall& call, Target target, const Forced& forced) {
  const Call& forward = call.forward;
  Family family = first_family(target, forced);
  const Target model = model_of(forward.spec, target, family, forced);
  std::optional<Error> found;
  if (family == Family::simt) {
    require_simt_allowed(forward);
  } else if (found = obstacle(family, call, model); found) {
    if (forced.family || forward.refuse_simt) throw Error(*found);
    family = Family::simt;
  }
  Traits traits = main_traits(family, forward.spec, target, model);
  traits.traced = forward.is_traced();
  const Tiles tiles = cut_backward_tiles(forward, traits.tile_rows);
  require_countable("q.shape", tiles.count);
  require_countable("k.shape", count_key_tiles(forward, traits.block_keys));
  return {traits,
          family == Family::hopper ? "one pass over the scores gives all three gradients"
                                   : "one pass gives dK and dV, and another dQ",
          std::move(found), tiles};
}

Tiles cut_backward_tiles(const Call& call, int tile_rows) {
  const std::int64_t rows = call.q.shape[row_axis];
  const std::int64_t records = call.batch.q_starts.given()
                                   ? rows / tile_rows + call.batch.size + 1
                                   : call.batch.size * ((rows + tile_rows - 1) / tile_rows);
  return {{1, tile_rows, 1 << 16}, call.heads(), records * call.heads(), call.batch.max_q};
}

std::int64_t count_key_tiles(const Call& call, int block_keys) {
  const std::int64_t rows = call.k.shape[row_axis];
  return call.kv_heads() * (call.batch.kv_starts.given()
                                ? rows / block_keys + call.batch.size
                                : call.batch.size * ((rows + block_keys - 1) / block_keys));
}

std::vector<Traits> list_main_backward_kernels(const Spec& spec, Target target,
                                               const Forced& forced) {
  std::vector<Traits> kernels;
  if (const Family family = first_family(target, forced); family != Family::simt) {
    const Target model = model_of(spec, target, family, forced);
    const auto found = obstacle(family, spec, model);
    if (found && forced.family) throw Error(*found);
    if (!found) kernels.push_back(main_traits(family, spec, target, model));
  }
  kernels.push_back(simt::backward_traits(spec, target));
  return kernels;
}

std::vector<Traits> list_backward_kernels(const Spec& spec, Target target, const Forced& forced) {
  std::vector<Traits> kernels = list_main_backward_kernels(spec, target, forced);
  const Traits fastest = kernels.front();
  kernels.push_back(deltas_traits(fastest));
  if (spec.sinks) kernels.push_back(sink_gradient_traits(fastest));
  if (fastest.family == Family::hopper) kernels.push_back(round_queries_traits(fastest));
  return kernels;
}

Traits deltas_traits(const Traits& main) {
  return helper_traits(Stage::deltas, main, main.spec.dtype, main.spec.v_head_dim);
}

Traits sink_gradient_traits(const Traits& main) {
  Traits traits = helper_traits(Stage::sink_gradient, main, DType::bf16, 64);
  traits.spec.sinks = true;
  traits.shared_bytes = 4 * common::threads / main.target.warp_lanes();
  return traits;
}

Traits round_queries_traits(const Traits& main) {
  Traits traits = helper_traits(Stage::round_queries, main, main.spec.dtype, main.spec.head_dim);
  traits.family = Family::hopper;
  traits.tile_rows = main.tile_rows;
  traits.tile_columns = main.tile_columns;
  return traits;
}

}  // namespace attnjit
