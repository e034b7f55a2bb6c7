#include "runtime/plan.hpp"

#include <algorithm>

#include "attention/tile.hpp"
#include "resolve/hopper/rules.hpp"
#include "resolve/limits.hpp"
#include "resolve/warp/rules.hpp"

namespace attnjit {
namespace {

using device::ceil_div;

constexpr int most_blocks = 1 << 22;  // HIP counts a launch's threads in 32 bits.

/// Of a split kernel, on any GPU of the target.
int most_workers(const Spec& spec, Target target, Family family) {
  if (family == Family::hopper) return 144;
  return warp::Hardware::of(target).value().most_multiprocessors *
         (hopper::is_wide(spec) ? 2 : warp::most_resident);
}

std::size_t record_bytes(int workers) {
  return whole_pieces(sizeof(device::Tile) * device::slots_per_worker * workers);
}

std::size_t partial_bytes(const Spec& spec, int workers) {
  return sizeof(float) * device::slots_per_worker * workers * device::slot_rows *
         device::partial_row_floats(spec.v_head_dim);
}

std::size_t rotated_q_bytes(const Call& call) {
  if (!call.append.rotary.cos.given()) return 0;
  std::size_t bytes = element_bytes(call.q.dtype);
  for (const int extent : call.q.shape) bytes *= extent;
  return bytes;
}

/// With a block for each tile the GPU levels the load. But where only the device knows the lengths,
/// each block reads them all, so a larger batch gets fewer.
int warp_blocks(const Call& call, int workers) {
  constexpr int lengths_for_each_worker = 1024;
  if (call.spec.layout == Layout::dense) return most_blocks;
  return workers * std::max(lengths_for_each_worker / std::max(call.batch.size, 1), 2);
}

/// Neighbouring tiles read the same keys, or the same pages of memory. So the more of them that go
/// side by side the better, as long as few multiprocessors are left over.
int choose_team(const Call& call, const Tiles& tiles, int workers) {
  const std::int64_t together =
      call.batch.q_starts.given() ? tiles.packs : tiles.count / call.batch.size;
  int team = 8;
  while (together % team != 0 || 20 * (workers % team) > workers) --team;
  return team;
}

/// Equal tiles that keep most workers busy saturate the memory as they are, and need no merge.
bool is_worth_splitting(const Call& call, const Traits& traits, const Tiles& tiles, int workers) {
  if (call.spec.layout != Layout::dense) return true;
  const std::int64_t rounds = (tiles.count + workers - 1) / workers;
  return call.batch.max_k > 2 * traits.block_keys && 10 * tiles.count < 9 * rounds * workers;
}

/// Enough that each warp of the merge waits for memory only a few times.
int choose_mergers(const Call& call, const Traits& traits, const Tiles& tiles) {
  const std::int64_t rows =
      std::min<std::int64_t>(std::int64_t{tiles.max_q} * call.group(), traits.tile_rows);
  return std::clamp(static_cast<int>(rows * traits.spec.v_head_dim / 768), 1, 8);
}

Grid plan_grid(const Call& call, const Traits& traits, const Tiles& tiles, int workers) {
  if (!traits.is_split()) {
    return {.blocks = unsplit_blocks(call, traits, tiles.count, workers),
            .counts = traits.family == Family::hopper && hopper::draws_tiles(call.spec)};
  }
  // Blocks spread over all multiprocessors, so only one for each can leave some free.
  if (traits.family == Family::warp && call.sm_margin == 0) workers *= traits.least_blocks;
  workers = std::min(workers, most_workers(call.spec, traits.target, traits.family));
  const int team = call.batch.size > 0 ? choose_team(call, tiles, workers) : 1;
  workers -= workers % team;
  if (!is_worth_splitting(call, traits, tiles, workers))
    return {static_cast<int>(std::min<std::int64_t>(tiles.count, workers)), team};
  return {workers, team, choose_mergers(call, traits, tiles)};
}

}  // namespace

DerivedCells plan_cells(const Call& call) {
  if (!call.spec.has_element_mask() || call.mask.cells.given()) return {};
  int batch = std::max(call.batch.size, 1);
  int heads = call.masks_heads_apart() ? call.heads() : 1;
  if (std::int64_t{batch} * heads > most_cells) batch = heads = 1;
  for (int size = 64;; size *= 2) {
    const int rows = std::max(ceil_div(call.batch.max_q, size), 1);
    const int columns = std::max(ceil_div(call.batch.max_k, size), 1);
    if (std::int64_t{rows} * columns <= most_cells / batch / heads)
      return {{batch, rows, heads, columns}, size};
  }
}

int unsplit_blocks(const Call& call, const Traits& traits, std::int64_t tiles, int workers) {
  int blocks = most_blocks;
  if (traits.family == Family::hopper || call.sm_margin > 0) {
    blocks = workers;
  } else if (traits.family == Family::warp) {
    blocks = warp_blocks(call, workers * traits.least_blocks);
  }
  return static_cast<int>(std::min<std::int64_t>(tiles, blocks));
}

LaunchPlan plan_launch(const Call& call, const Resolution& resolution, int multiprocessors) {
  const int workers = multiprocessors - call.sm_margin;
  const auto& decodes = resolution.decodes;
  LaunchPlan plan{plan_grid(call, resolution.traits, resolution.tiles, workers),
                  decodes ? plan_grid(call, decodes->traits, decodes->tiles, workers) : Grid{},
                  plan_cells(call)};
  const Grid& split = decodes ? plan.decodes : plan.main;
  const int sharing = split.mergers > 0 ? split.blocks : 0;
  plan.records_offset = plan.main.counts ? counter_bytes : 0;
  plan.partials_offset = plan.records_offset + record_bytes(sharing);
  plan.cells_offset = plan.partials_offset + partial_bytes(call.spec, sharing);
  plan.rotated_q_offset = plan.cells_offset + whole_pieces(plan.cells.count());
  plan.workspace_bytes = plan.rotated_q_offset + rotated_q_bytes(call);
  return plan;
}

bool may_use_workspace(const Call& call, const Resolution& resolution) {
  // Whether a split pays depends on the GPU.
  return resolution.traits.is_split() ||
         plan_launch(call, resolution, call.sm_margin + 1).workspace_bytes > 0;
}

std::size_t largest_workspace(const Call& call, Target target, Family first) {
  std::size_t bytes = (call.spec.has_element_mask() ? most_cells : 0) + rotated_q_bytes(call);
  if (first != Family::simt && !obstacle(first, call.spec, target)) {
    const int workers = most_workers(call.spec, target, first);
    bytes += counter_bytes + record_bytes(workers) + partial_bytes(call.spec, workers);
  }
  return bytes;
}

}  // namespace attnjit
