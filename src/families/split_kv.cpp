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

/// Tries the cuts that just fill up to `max_waves` waves of CTAs. A piece costs about one block
/// more than it has, and so does the merge.
int choose_dense_parts(std::int64_t tiles, int blocks, int ctas, std::int64_t max_parts,
                       int max_waves) {
  const auto time = [&](int parts) {
    const std::int64_t waves = (tiles * parts + ctas - 1) / ctas;
    return waves * (device::ceil_div(blocks, parts) + 1) + (parts > 1 ? 1 : 0);
  };
  int best = 1;
  // Equal tiles that keep most CTAs busy saturate the memory as they are.
  if (10 * tiles >= 9 * ((tiles + ctas - 1) / ctas) * ctas) return best;
  for (std::int64_t waves = 1; waves <= max_waves; ++waves) {
    const auto parts =
        static_cast<int>(std::min({waves * ctas / tiles, std::int64_t{blocks}, max_parts}));
    if (parts > 1 && 21 * time(parts) < 20 * time(best)) best = parts;
  }
  return best;
}

/// The same for tiles that grow along the diagonal. Each piece has a CTA, which the GPU starts on
/// the next free SM. So the call takes as long as the longest piece, or as an even share of all.
int choose_causal_parts(const Call& call, std::int64_t tiles, int blocks, int ctas,
                        std::int64_t max_parts) {
  // What a piece and the merge cost, in blocks. These fit the times of twenty shapes on an H200.
  constexpr double piece_blocks = 3;
  constexpr double merge_blocks = 3;
  const double hidden = std::min(0.5 * call.batch.max_q / call.batch.max_k, 0.5);
  const auto time = [&](int parts) {
    const double all = static_cast<double>(tiles) * ((1 - hidden) * blocks + piece_blocks * parts);
    return std::max(device::ceil_div(blocks, parts) + 1.0, all / ctas) +
           (parts > 1 ? merge_blocks : 0);
  };
  int best = 1;
  for (int parts = 2; parts <= std::min<std::int64_t>({max_parts, blocks, 16}); ++parts) {
    if (21 * time(parts) < 20 * time(best)) best = parts;
  }
  return best;
}

}  // namespace

Grid split_kv_grid(const Job& job, const Pass& pass) {
  const Call& call = job.call;
  const Traits& traits = pass.traits;
  const int sms = std::min(job.sms, family_of(traits).split_limits(call.spec, traits.target).sms);
  // CTAs spread over all SMs, so a margin stays free only if there is one CTA for each of the rest.
  const int ctas = call.sm_margin > 0 ? sms : sms * traits.min_ctas_per_sm;
  const auto at_most_ctas = [&](std::int64_t pieces) {
    return static_cast<int>(std::min<std::int64_t>(pieces, ctas));
  };
  const std::int64_t tiles = pass.tiles.count;
  const int room = max_partial_rows(call.spec, sms);
  if (tiles == 0 || call.batch.max_k <= 2 * traits.block_keys) return {at_most_ctas(tiles)};
  if (call.spec.key_indices && call.batch_invariant) return {at_most_ctas(tiles)};
  if (traits.is_planned()) return {.ctas = ctas, .partial_rows = room};

  const std::int64_t rows = call.total_rows();
  const int blocks = dense_blocks(call, traits).count;
  const bool is_fp32 = call.spec.dtype == DType::fp32;
  // Only the kernels of fp32 start the longest pieces first.
  const bool has_cta_for_each_piece = is_fp32 && has_growing_tiles(call) && call.sm_margin == 0;
  const int parts = has_cta_for_each_piece
                        ? choose_causal_parts(call, tiles, blocks, ctas, room / rows)
                        : choose_dense_parts(tiles, blocks, ctas, room / rows, is_fp32 ? 8 : 4);
  return {has_cta_for_each_piece ? static_cast<int>(tiles * parts) : at_most_ctas(tiles * parts),
          parts, parts == 1 ? 0 : static_cast<int>(rows * parts)};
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

  params.even = {
      .cut = {{}, {0}, 1, 0, 0, 0},
      .tiles = device::Divisor::of(static_cast<int>(tiles.count)),
      .sequence_tiles = device::Divisor::of(static_cast<int>(tiles.count / call.batch.size)),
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
