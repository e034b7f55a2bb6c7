#include "families/main_steps.hpp"

#include <algorithm>

#include "families/common/looping.hpp"
#include "families/family.hpp"
#include "families/params.hpp"
#include "families/split_kv.hpp"
#include "families/split_sums.hpp"
#include "families/stored_ds.hpp"

namespace attnjit {
namespace {

std::optional<StepSize> key_and_query_tiles_size(const Job& job, const Pass& pass) {
  if (!job.backward->has_scores()) return StepSize{};
  const std::int64_t query_tiles = has_dq_accumulator(pass.traits) ? 0 : pass.tiles.count;
  const std::int64_t tiles = std::max(count_key_pieces(job.call, pass), query_tiles);
  return StepSize{whole_tile_grid(job, pass.traits, tiles),
                  partial_dkv_bytes(job.call, pass.sum_parts)};
}

void launch_whole_round(const Dispatch& dispatch) {
  dispatch.arguments.params.round = whole_round(dispatch.job.call, dispatch.pass.rounds);
  dispatch.launch(&pack_backward_step(dispatch));
}

}  // namespace

Grid whole_tile_grid(const Job& job, const Traits& traits, std::int64_t tiles) {
  const int max_ctas =
      job.call.sm_margin > 0 ? job.sms : family_of(traits).max_ctas(job.call, traits, job.sms);
  return {static_cast<int>(std::min<std::int64_t>(tiles, max_ctas))};
}

std::optional<StepSize> forward_size(const Job& job, const Pass& pass) {
  if (!pass.traits.writes_partials())
    return StepSize{whole_tile_grid(job, pass.traits, pass.tiles.count)};
  const Grid grid = split_kv_grid(job, pass);
  return StepSize{grid, split_kv_bytes(pass.traits, grid)};
}

std::size_t max_forward_workspace(const Call& /*call*/, const Traits& main) {
  return max_split_kv_bytes(main);
}

device::ForwardParams& pack_pass(const Dispatch& dispatch) {
  const Pass& pass = dispatch.pass;
  device::ForwardParams& params = dispatch.arguments.params.forward;
  pack_tiles(params, dispatch.job.call, pass.tiles, pass.traits.block_keys);
  params.min_q_rows = pass.min_q_rows;
  params.max_q_rows = pass.max_q_rows;
  params.sequences.takes_widened = pass.traits.widened_first;
  return params;
}

device::ForwardParams& pack_forward_step(const Dispatch& dispatch) {
  device::ForwardParams& params = pack_pass(dispatch);
  if (dispatch.pass.traits.writes_partials()) pack_split_kv(params.schedule, dispatch);
  params.trace = dispatch.trace();
  return params;
}

bool has_dq_accumulator(const Traits& main) {
  return family_of(main).dq_accumulator(main).floats > 0;
}

std::optional<StepSize> postprocess_size(const Job& job, const Pass& pass) {
  if (!job.backward->has_scores()) return std::nullopt;
  return StepSize{{common::looping_ctas(pass.tiles.count, job.all_sms)}};
}

constinit const StepType forward_step{
    .size = forward_size,
    .max_workspace = max_forward_workspace,
    .launch = [](const Dispatch& dispatch) { dispatch.launch(&pack_forward_step(dispatch)); },
    .is_main = true};

constinit const StepType backward_step{.size = key_and_query_tiles_size,
                                       .max_workspace = max_partial_dkv_bytes,
                                       .launch = launch_whole_round,
                                       .is_main = true};

}  // namespace attnjit
