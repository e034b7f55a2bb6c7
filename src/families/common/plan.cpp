// Plans a pass whose lengths only the device knows, and zeroes the counter from which its CTAs
// draw.
#include "attention/schedule/planned.hpp"
#include "families/common/kernels.hpp"
#include "families/common/looping.hpp"
#include "families/main_steps.hpp"
#include "families/split_kv.hpp"
#include "kernels/common/plan/storage.hpp"

namespace attnjit::common {
namespace {

Traits plan_traits(const Traits& main) {
  Traits traits = looping_traits(KernelKind::plan, main.spec.layout, main.target);
  traits.spec.mask = main.spec.mask;
  traits.spec.tree_mask = main.spec.tree_mask;
  // Other plans ignore the ranges, and so need not wait for them. These must cut in fixed places.
  traits.spec.bidirectional_ranges = main.spec.bidirectional_ranges && main.batch_invariant;
  traits.shared_bytes = sizeof(device::PlanStorage<threads, threads / min_warp_lanes>);
  return traits;
}

int count_planned_sequences(const Call& call) {
  return call.batch.size + (call.batch.q_starts.given() ? 1 : 0);
}

/// The counter, the entries, and the two lists of ends.
std::size_t plan_bytes(std::size_t sequences) {
  return tile_counter_bytes + sequences * (sizeof(device::PlanEntry) + 2 * sizeof(int));
}

/// A workspace that was sized for a small batch also serves any usual one.
std::size_t max_plan_bytes(const Call& call, const Traits& /*main*/) {
  return plan_bytes(std::max(call.batch.size, 1 << 14) + 1);
}

/// These are an H100's. Only their ratios count, and the plans change little with them.
device::Costs estimate_costs(const Traits& main) {
  constexpr float flops_per_byte = 230;
  constexpr float start_flops = 8e6;  // What an SM does in a microsecond and a half.
  const Spec& spec = main.spec;
  const int key_bytes =
      main.tile_kv_heads * (spec.k_row_bytes() + (main.values_in_keys ? 0 : spec.v_row_bytes()));
  const auto block_flops =
      static_cast<float>(2 * main.tile_rows * main.block_keys * (spec.head_dim + spec.v_head_dim));
  return {.read = flops_per_byte * static_cast<float>(main.block_keys * key_bytes) / block_flops,
          .start = start_flops / block_flops,
          .partial_row = flops_per_byte * static_cast<float>(4 * spec.v_head_dim) / block_flops};
}

/// Shorter chunks would slow prefill, and longer ones a short decode.
device::PowerOfTwo chunk_blocks(const Traits& main) {
  const bool has_slow_blocks = main.spec.head_dim > 256 && main.block_keys >= 64;
  return {has_slow_blocks ? 2 : 3};
}

void launch_plan(const Dispatch& dispatch, Start start) {
  const Traits& main = dispatch.pass.traits;
  const Grid grid = split_kv_grid(dispatch.job, dispatch.pass);
  const int sequences = count_planned_sequences(dispatch.job.call);
  auto* entries = reinterpret_cast<device::PlanEntry*>(dispatch.workspace + tile_counter_bytes);
  auto* ends = reinterpret_cast<int*>(entries + sequences);
  device::ForwardParams& params = pack_pass(dispatch);
  params.schedule.counter = reinterpret_cast<device::u32*>(dispatch.workspace);
  params.schedule.plan = {.entries = entries,
                          .piece_ends = ends,
                          .job_ends = ends + sequences,
                          .sequences = sequences,
                          .workers = std::max(grid.ctas, 1),
                          .block_keys = split_block_keys(main),
                          .max_partial_rows = grid.partial_rows,
                          .costs = estimate_costs(main)};
  params.schedule.row_jobs = count_row_jobs(main);
  params.schedule.batch_invariant = main.batch_invariant;
  params.schedule.chunk_blocks = chunk_blocks(main);
  dispatch.launch(&params, start);
}

std::optional<StepSize> plan_size(const Job& job, const Pass& pass) {
  if (!pass.has_plan()) return std::nullopt;
  return StepSize{{1}, plan_bytes(count_planned_sequences(job.call))};
}

constexpr StepType plan_step_by(void (*launch)(const Dispatch&)) {
  return {.serves = [](const Traits& main) { return main.is_planned(); },
          .kernel = plan_traits,
          .size = plan_size,
          .max_workspace = max_plan_bytes,
          .launch = launch};
}

}  // namespace

constinit const StepType plan_step =
    plan_step_by([](const Dispatch& dispatch) { launch_plan(dispatch, Start::in_order); });
constinit const StepType early_plan_step =
    plan_step_by([](const Dispatch& dispatch) { launch_plan(dispatch, Start::early); });

}  // namespace attnjit::common
