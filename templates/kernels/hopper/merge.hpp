// Merges the partial results of split tiles. Block w follows worker w of the kernel before it: the
// workers that shared a tile share its merging too.
#pragma once

#include "arch/sm90_sync.hpp"
#include "attention/partials.hpp"

namespace attnjit::device::hopper {

using Params = ForwardParams;

/// Lanes take four columns each. With many parts, a warp takes fewer columns and several parts at
/// once, which shortens its chain of loads.
template <class Traits>
ATTNJIT_INLINE void merge_tile(const Params& params, const Tile& tile, int warp, int warps) {
  using Element = typename Traits::Element;
  const Partials<Traits> partials(params);
  const Split split = tile.split;
  const int row_lanes = split.parts > 4 ? 8 : warp_lanes;
  const int stretches = ceil_div(Traits::v_head_dim, 4 * row_lanes);
  const int queries = min(params.packing.queries, tile.sequence.q_rows - tile.first_query);
  const int jobs = queries * params.packing.heads * stretches;

  for (int job = warp * split.parts + split.part; job < jobs; job += warps * split.parts) {
    const Row row(tile, params.packing, job / stretches);
    if (!row.exists()) continue;
    const int column = (job % stretches * row_lanes + lane_index() % row_lanes) * 4;
    MergedState<4> merged;
    constexpr int batch = 4;
    for (int first = lane_index() / row_lanes; first < split.parts;
         first += batch * warp_lanes / row_lanes) {
      float peak[batch];
      float sum[batch];
      float4 values[batch];
      ATTNJIT_UNROLL
      for (int i = 0; i < batch; ++i) {
        const int part = first + i * warp_lanes / row_lanes;
        const float* source = partials.row(split.slot(min(part, split.parts - 1)), job / stretches);
        peak[i] = part < split.parts ? source[partials.peak_column] : -infinity;
        sum[i] = source[partials.sum_column];
        values[i] = *reinterpret_cast<const float4*>(source + min(column, Traits::v_head_dim - 4));
      }
      ATTNJIT_UNROLL
      for (int i = 0; i < batch; ++i) {
        merged.add(peak[i], sum[i],
                   {values[i].x * sum[i], values[i].y * sum[i], values[i].z * sum[i],
                    values[i].w * sum[i]});
      }
    }
    for (int bit = row_lanes; bit < warp_lanes; bit *= 2) {
      const float* own = merged.values;
      merged.add(exchange(merged.peak, bit), exchange(merged.sum, bit),
                 {exchange(own[0], bit), exchange(own[1], bit), exchange(own[2], bit),
                  exchange(own[3], bit)});
    }

    if (lane_index() >= row_lanes || column >= Traits::v_head_dim) continue;
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i)
      row.address<Element>(params.out)[column + i] = narrow<Element>(merged.value(i));
    if (column == 0 && params.lse.data != nullptr) *row.address<float>(params.lse) = merged.lse();
  }
}

template <class Traits>
ATTNJIT_INLINE void merge(const Params& params) {
  constexpr int warps_per_slot = Traits::threads / warp_lanes / Partials<Traits>::slots_per_worker;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int warp = warp_index();
  const Tile& record = Partials<Traits>(params).record(2 * block_index() + warp / warps_per_slot);
  if (record.split.parts > 0)
    merge_tile<Traits>(params, Tile(record), warp % warps_per_slot, warps_per_slot);
}

}  // namespace attnjit::device::hopper
