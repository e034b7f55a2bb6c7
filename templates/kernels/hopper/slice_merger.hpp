// Merges what the warps of a sliced-K tile have found, through shared memory.
#pragma once

#include "arch/pairs.hpp"
#include "kernels/hopper/slice_products.hpp"

namespace attnjit::device::hopper {

/// Neighbouring threads share a row of the merged O, and take turns with four columns each.
template <int Columns, int Lanes>
struct MergedLayout : RowLanes<Lanes> {
  static constexpr int rows = 1;
  static constexpr int slots = 4 * ceil_div(Columns, 4 * Lanes);

  ATTNJIT_INLINE static constexpr int index(int /*r*/, int j) { return j; }
  ATTNJIT_INLINE static constexpr int row(int /*r*/) { return 0; }
  ATTNJIT_INLINE static constexpr int column(int j) { return j / 4 * 4 * Lanes + j % 4; }
  ATTNJIT_INLINE static int first_row() { return thread_index() / Lanes; }
  ATTNJIT_INLINE static int first_column() { return thread_index() % Lanes * 4; }

  /// Calls visit(j) for the first of each four slots that lie within the row.
  template <class Visit>
  ATTNJIT_INLINE static void for_each_run(Visit visit) {
    ATTNJIT_UNROLL
    for (int j = 0; j < slots; j += 4) {
      if (column(j + 4) <= Columns || first_column() + column(j) < Columns) visit(j);
    }
  }

  /// Writes this lane's part of the row, rounded. store_floats() writes it unrounded.
  template <class Element>
  ATTNJIT_INLINE static void store_row(const float (&values)[slots], int /*r*/,
                                       Element* destination, bool enabled) {
    if (!enabled) return;
    for_each_run([&](int j) {
      const auto pair = [&](int i) { return pack<Element>(values[j + i], values[j + i + 1]); };
      store_run(destination + first_column() + column(j), {pair(0), pair(2)});
    });
  }

  ATTNJIT_INLINE static void store_row(const float (&values)[slots], int r, float* destination,
                                       bool enabled) {
    if (enabled) store_floats(values, r, destination + first_column());
  }

  ATTNJIT_INLINE static void store_floats(const float (&values)[slots], int /*r*/,
                                          float* destination) {
    for_each_run([&](int j) {
      *reinterpret_cast<float4*>(destination + column(j)) = {values[j], values[j + 1],
                                                             values[j + 2], values[j + 3]};
    });
  }
};

/// For each tile, every consumer calls merge_totals() and then merge_outputs(). The barrier in each
/// also tells that all are done with reading what the other wrote.
template <class Traits>
class SliceMerger {
  using Slice = SliceOutputLayout<Traits>;
  static constexpr int warps = Storage<Traits>::consumer_warps;

 public:
  using Layout = MergedLayout<Traits::v_head_dim, warps * warp_lanes / Traits::tile_rows>;

  ATTNJIT_INLINE SliceMerger(Storage<Traits>& storage, int warp)
      : shared_(storage.slices.all[0]), warp_(warp) {}

  ATTNJIT_INLINE RowTotals<1> merge_totals(const RowTotals<Slice::rows>& own) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Slice::rows; ++r) {
      const float largest_p = Traits::max_scores ? Slice::row_max(own.largest_p[r]) : 0;
      if (Slice::first_column() == 0) {
        shared_.totals[warp_][Slice::first_row() + Slice::row(r)] = {
            {own.inverse_sum[r]}, {own.sum[r]}, {own.row_max[r]}, {largest_p}};
      }
    }
    sync_slices<Traits>();

    const auto of = [&](int warp) -> auto& { return shared_.totals[warp][Layout::first_row()]; };
    float row_max = -infinity;
    ATTNJIT_UNROLL
    for (int warp = 0; warp < warps; ++warp) row_max = max(row_max, of(warp).row_max[0]);
    float sum = 0;
    float largest_p = 0;
    ATTNJIT_UNROLL
    for (int warp = 0; warp < warps; ++warp) {
      const RowTotals<1>& part = of(warp);
      const float factor = row_max == -infinity ? 0 : exp2((part.row_max[0] - row_max) * log2_e);
      weights_[warp] = factor * (part.sum[0] * part.inverse_sum[0]);
      sum = fma(factor, part.sum[0], sum);
      largest_p = max(largest_p, factor * part.largest_p[0]);
    }
    return {{sum == 0 ? 0 : reciprocal(sum)}, {sum}, {row_max}, {largest_p}};
  }

  /// Rows that do not exist are left out, and hold anything in `merged`.
  ATTNJIT_INLINE void merge_outputs(const ForwardParams& params, const Tile& tile,
                                    const Fragment<Slice>& own, Fragment<Layout>& merged) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Slice::rows; ++r) {
      if (lane_row<Slice>(params, tile, r).exists())
        share_row(own, r, has_second_head<Traits>(params, tile, r));
    }
    sync_slices<Traits>();

    merged.clear();
    if (!lane_row<Layout>(params, tile, 0).exists()) return;
    Layout::for_each_run([&](int j) {
      const int column = Layout::first_column() + Layout::column(j);
      ATTNJIT_UNROLL
      for (int warp = 0; warp < warps; ++warp) {
        const auto part = *reinterpret_cast<float4*>(shared_.o[warp][Layout::first_row()] + column);
        const auto add = [&](int i, float x) {
          merged(0, i) = fma(x, weights_[warp], merged(0, i));
        };
        add(j, part.x), add(j + 1, part.y), add(j + 2, part.z), add(j + 3, part.w);
      }
    });
  }

 private:
  /// Writes row r with its columns in order.
  ATTNJIT_INLINE void share_row(const Fragment<Slice>& own, int r, bool second_head) {
    constexpr int slots = Slice::slots / Traits::tile_kv_heads;
    const auto o = [&](int j) {
      return second_head ? own(r, Slice::slots - slots + j) : own(r, j);
    };
    float* row = shared_.o[warp_][Slice::first_row() + Slice::row(r)];
    ATTNJIT_UNROLL
    for (int j = 0; j < slots; j += 4) {
      [[maybe_unused]] float* sixteen = row + Slice::column(j);
      if constexpr (RowCodec<Traits>::has_nibbles) {
        const int first = j / 8 * 8 + j / 4 % 2;
        const int column = j / 8 * 32 + lane_index() % 4 * 8 + j / 4 % 2 * 4;
        if (Traits::v_head_dim % 32 == 0 || column < Traits::v_head_dim)
          *reinterpret_cast<float4*>(row + column) = {o(first), o(first + 2), o(first + 4),
                                                      o(first + 6)};
      } else if constexpr (is_quantised<typename Traits::Value>) {
        reinterpret_cast<float4*>(sixteen)[lane_index() % 4] = {o(j), o(j + 2), o(j + 1), o(j + 3)};
      } else {
        float2* pairs = reinterpret_cast<float2*>(sixteen) + lane_index() % 4;
        pairs[0] = {o(j), o(j + 1)};
        pairs[4] = {o(j + 2), o(j + 3)};
      }
    }
  }

  typename Storage<Traits>::Slices& shared_;
  int warp_;
  float weights_[warps];  ///< What each warp's O counts for in this thread's row.
};

}  // namespace attnjit::device::hopper
