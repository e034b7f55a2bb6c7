// The rule for the hopper family's backward kernel, which follows from the spec alone.
#include "core/maths.hpp"
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"

namespace attnjit::hopper {
namespace {

int dq_tile_floats(const Spec& spec, int rows) {
  return rows * device::round_up(spec.head_dim, 64);
}

}  // namespace

Pick HopperFamily::backward(const Spec& spec, Platform platform) const {
  constexpr int all_registers = 3 * 168;  // What a thread of each warpgroup starts with, together.
  constexpr int note_bytes = 256;
  constexpr int q_stages = 2;  // A third is no faster.
  const Demands demands = Demands::of(spec);
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  // A lane has room for 128 accumulators of dK and dV beside plain scores, and for 64 beside
  // others.
  const int keys = widest <= (demands.heavy_backward ? 64 : 128) ? 128 : 64;
  const bool lean = keys == 128 && !demands.heavy_backward && demands.one_band;
  const bool leanest = lean && demands.row_terms == 0;
  // At head dim 64, tiles of 64 queries are no faster than these.
  const int rows = leanest && widest <= 64 && !demands.windowed && !demands.loads_bands ? 128 : 64;
  const int producer_registers = lean ? 24 : 40;
  // Warpgroups that share a block's keys each take whole chunks of its columns.
  const int chunk = keys == 64 ? 128 : 64;
  const int columns = device::round_up(spec.head_dim, chunk);
  const int value_columns = device::round_up(spec.v_head_dim, chunk);

  const int row_bytes = 2 * (columns + value_columns);
  const int q_stage_bytes = rows * (row_bytes + 8) + note_bytes;
  const int score_bytes = 2 * rows * 128;  // dS of 128 keys, or dS and P of 64.
  const int dq_bytes = 4 * dq_tile_floats(spec, rows);
  const int bytes = device::round_up(
      keys * row_bytes + note_bytes + q_stages * q_stage_bytes + 2 * score_bytes, 1024);
  const bool spare_registers = keys == 128 && rows == 64;
  const BackwardPlan plan{.value_columns = value_columns,
                          .early_dv = spare_registers,
                          .overlaps_steps = spare_registers && leanest,
                          .stages_dq = bytes + dq_bytes <= shared_memory_bytes,
                          .consumer_registers = (all_registers - producer_registers) / 16 * 8,
                          .producer_registers = producer_registers};
  return {{.spec = spec,
           .target = platform.target,
           .kind = KernelKind::backward,
           .tile_rows = rows,
           .tile_columns = columns,
           .block_keys = keys,
           .threads = 3 * warpgroup_threads,
           .shared_bytes = bytes + (plan.stages_dq ? dq_bytes : 0),
           .plan = plan},
          "one pass over the scores gives all three gradients"};
}

/// The SMs of an H100 SXM or an H200.
BackwardSlots HopperFamily::backward_slots(Target /*target*/) const { return {132, true}; }

/// TMA stores the first partial dQ of a tile and adds the others. Atomics can only add.
DqAccumulator HopperFamily::dq_accumulator(const Traits& backward) const {
  return {.floats = dq_tile_floats(backward.spec, backward.tile_rows),
          .starts_cleared = !std::get<BackwardPlan>(backward.plan).stages_dq};
}

}  // namespace attnjit::hopper
