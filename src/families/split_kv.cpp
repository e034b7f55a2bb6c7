#include "families/split_kv.hpp"

#include <algorithm>
#include <bit>

#include "families/family.hpp"
#include "families/params.hpp"
#include "kernels/common/merge/ways.hpp"

namespace attnjit {
namespace {

/// There is room for about three pieces of full tiles on each SM. More would level the load no
/// better. Wide heads have lower tiles, but in fp32 their prefill is split too.
int max_partial_rows(const Spec& spec, int sms) {
  return 3 * sms * (spec.v_head_dim > 256 && spec.dtype != DType::fp32 ? 64 : 128);
}

std::size_t partial_bytes(const Spec& spec, int rows) {
  return sizeof(float) * rows * device::partial_row_floats(spec.v_head_dim);
}

std::size_t subtotal_bytes(std::size_t floats_for_each_level) {
  return sizeof(float) * device::merge_levels * floats_for_each_level;
}

device::BlockList dense_blocks(const Call& call, const Traits& traits) {
  return device::coarsened(list_dense_keys(call), split_block_keys(traits));
}

/// A batch of equal tiles, as the rules for cutting it see it. Times are counted in blocks.
struct EvenBatch {
  int sequences;
  std::int64_t tiles;
  std::int64_t rows;
  int blocks;  ///< Of a tile.
  int ctas;
  int room;  ///< For partial rows.

  /// A piece costs about one block more than it has.
  std::int64_t piece_time(int parts) const { return device::ceil_div(blocks, parts) + 1; }
  std::int64_t waves(std::int64_t pieces) const { return (pieces + ctas - 1) / ctas; }

  /// With every tile cut alike. The merge costs about a block too.
  std::int64_t time(int parts) const {
    return waves(tiles * parts) * piece_time(parts) + (parts > 1 ? 1 : 0);
  }

  /// CTAs take the pieces in turn.
  Grid grid(int parts, int whole_sequences = 0) const {
    const std::int64_t cut_rows = rows / sequences * (sequences - whole_sequences);
    return {static_cast<int>(std::min<std::int64_t>(tiles * parts, ctas)), parts,
            parts == 1 ? 0 : static_cast<int>(cut_rows * parts), whole_sequences};
  }
};

/// Tries the cuts that just fill up to `max_waves` waves of CTAs.
int choose_dense_parts(const EvenBatch& batch, int max_waves) {
  int best = 1;
  // Equal tiles that keep most CTAs busy saturate the memory as they are.
  if (10 * batch.tiles >= 9 * batch.waves(batch.tiles) * batch.ctas) return best;
  for (std::int64_t waves = 1; waves <= max_waves; ++waves) {
    const auto parts = static_cast<int>(std::min(
        {waves * batch.ctas / batch.tiles, std::int64_t{batch.blocks}, batch.room / batch.rows}));
    if (parts > 1 && 21 * batch.time(parts) < 20 * batch.time(best)) best = parts;
  }
  return best;
}

/// Where the last wave would leave most CTAs idle, only its sequences may be cut, to fill it. That
/// must beat `time` by a few blocks and by 1%, since a wave of few tiles runs faster than a full
/// one.
std::optional<Grid> cut_last_wave(const EvenBatch& batch, std::int64_t time) {
  const std::int64_t least_gain = std::max<std::int64_t>(5, time / 100);
  const std::int64_t full_waves = batch.tiles / batch.ctas;
  const auto whole = static_cast<int>(full_waves * batch.ctas / (batch.tiles / batch.sequences));
  const int cut = batch.sequences - whole;
  if (whole == 0 || cut == 0) return std::nullopt;
  const auto parts = static_cast<int>(
      std::min({batch.ctas / (batch.tiles / batch.sequences * cut), std::int64_t{batch.blocks / 2},
                batch.room / (batch.rows / batch.sequences * cut)}));
  if (parts < 2 || full_waves * batch.piece_time(1) + batch.piece_time(parts) + least_gain > time)
    return std::nullopt;
  return batch.grid(parts, whole);
}

/// For tiles that grow along the diagonal. Each piece has a CTA, which the GPU starts on the next
/// free SM. So the call takes as long as the longest piece, or as an even share of all.
Grid cut_growing_tiles(const Call& call, const EvenBatch& batch) {
  // What a piece and the merge cost, in blocks. These fit the times of twenty shapes on an H200.
  constexpr double piece_blocks = 3;
  constexpr double merge_blocks = 3;
  const double hidden = std::min(0.5 * call.batch.max_q / call.batch.max_k, 0.5);
  const auto time = [&](int parts) {
    const double all =
        static_cast<double>(batch.tiles) * ((1 - hidden) * batch.blocks + piece_blocks * parts);
    return std::max(static_cast<double>(batch.piece_time(parts)), all / batch.ctas) +
           (parts > 1 ? merge_blocks : 0);
  };
  int best = 1;
  for (int parts = 2; parts <= std::min<std::int64_t>({batch.room / batch.rows, batch.blocks, 16});
       ++parts) {
    if (21 * time(parts) < 20 * time(best)) best = parts;
  }
  Grid grid = batch.grid(best);
  grid.ctas = static_cast<int>(batch.tiles * best);
  return grid;
}

}  // namespace

Grid split_kv_grid(const Job& job, const Pass& pass) {
  const Call& call = job.call;
  const Traits& traits = pass.traits;
  const int sms = std::min(job.sms, family_of(traits).split_limits(call.spec, traits.target).sms);
  // CTAs spread over all SMs, so a margin stays free only if there is one CTA for each of the rest.
  const int ctas = call.sm_margin > 0 ? sms : sms * traits.min_ctas_per_sm;
  const std::int64_t tiles = pass.tiles.count;
  const int room = max_partial_rows(call.spec, sms);
  if (tiles == 0 || call.batch.max_k <= 2 * traits.block_keys || pass.skips_plan ||
      (call.spec.key_indices && call.batch_invariant))
    return {static_cast<int>(std::min<std::int64_t>(tiles, ctas))};
  if (traits.is_planned()) return {.ctas = ctas, .partial_rows = room};

  const EvenBatch batch{
      call.batch.size, tiles, call.total_rows(), dense_blocks(call, traits).count, ctas, room};
  const bool is_fp32 = call.spec.dtype == DType::fp32;
  // Only the kernels of fp32 start the longest pieces first.
  if (is_fp32 && has_growing_tiles(call) && call.sm_margin == 0)
    return cut_growing_tiles(call, batch);
  const int parts = choose_dense_parts(batch, is_fp32 ? 8 : 4);
  return cut_last_wave(batch, batch.time(parts)).value_or(batch.grid(parts));
}

std::size_t split_kv_bytes(const Traits& traits, const Grid& grid) {
  const std::size_t threads =
      std::size_t{traits.batch_invariant} * grid.ctas * traits.output_threads;
  const std::size_t bytes = partial_bytes(traits.spec, grid.partial_rows) +
                            subtotal_bytes(threads * traits.subtotal_floats);
  return bytes == 0 ? 0 : cache_line_bytes + bytes;
}

std::size_t max_split_kv_bytes(const Traits& main) {
  const auto [sms, subtotal_floats] = family_of(main).split_limits(main.spec, main.target);
  return cache_line_bytes + partial_bytes(main.spec, max_partial_rows(main.spec, sms)) +
         subtotal_bytes(static_cast<std::size_t>(sms) * subtotal_floats);
}

void pack_split_kv(device::ScheduleParams& params, const Dispatch& dispatch) {
  const Call& call = dispatch.job.call;
  const Traits& traits = dispatch.pass.traits;
  const Tiles& tiles = dispatch.pass.tiles;
  const Grid& grid = dispatch.grid;
  char* room = next_cache_line(dispatch.workspace);
  params.partials = reinterpret_cast<float*>(room);
  params.subtotals = reinterpret_cast<float*>(room + partial_bytes(call.spec, grid.partial_rows));
  if (traits.is_planned()) return;

  const auto sequence_tiles = static_cast<int>(tiles.count / call.batch.size);
  params.even = {
      .whole_sequences = grid.whole_sequences,
      .cut = {{}, {0}, 1, 0, 0, 0},
      .tiles = device::Divisor::of(sequence_tiles * (call.batch.size - grid.whole_sequences)),
      .sequence_tiles = device::Divisor::of(sequence_tiles),
      .sequence_jobs = {}};
  if (grid.parts == 1) return;
  params.even.cut = device::cut_into(grid.parts, dense_blocks(call, traits));
  params.row_jobs = count_row_jobs(traits);
  params.even.sequence_jobs = device::Divisor::of(
      device::count_merge_jobs(params.even.cut, call.q.shape[row_axis] * call.heads(), params));
}

device::PowerOfTwo split_block_keys(const Traits& traits) {
  return {std::countr_zero(static_cast<unsigned>(traits.block_keys))};
}

int count_row_jobs(const Traits& traits) {
  return device::ceil_div(traits.spec.v_head_dim, 4 * traits.target.warp_lanes());
}

}  // namespace attnjit
