// Runs before the main backward kernel. It works out each query's delta and its LSE in base 2, and
// clears whatever the main kernel adds to or leaves out.
#pragma once

#include "arch/piece.hpp"
#include "arch/row_lanes.hpp"
#include "attention/backward/key_schedule.hpp"
#include "kernels/backward/numbered_tiles.hpp"
#include "kernels/backward/rows.hpp"
#include "kernels/common/clear.hpp"

namespace attnjit::device::common {

using Params = BackwardParams;

/// From here down an LSE has no digits left for the row's sum, so P cannot be recomputed. Such a
/// row lies wholly under a bias that stands for a mask, and counts as one that sees no key.
inline constexpr float lowest_lse = -0x1p23F;

/// A warp's share of a tile. It takes the rows in turns, whose loads are all in flight together.
template <class Traits>
class Strip {
  using Element = typename Traits::Element;
  static constexpr int row_lanes = Traits::v_head_dim <= 32 ? 4 : 8;
  static constexpr int turn_rows = warp_lanes / row_lanes;
  static constexpr int turns = strip_rows / turn_rows;

 public:
  /// `top` is its first row's place in the tile.
  ATTNJIT_INLINE Strip(const Params& params, const Tile& tile, int top)
      : params_(params), tile_(tile), top_(top) {}

  /// After the turns, a lane of each row's group writes the statistics of that row.
  template <int Width>
  ATTNJIT_INLINE void write_statistics() const {
    const int turn = lane_index() % row_lanes;
    const int row = turn * turn_rows + lane_index() / row_lanes;
    const bool is_query = turn < turns && row < queries();
    const float lse = is_query ? *at<float>(params_.forward.lse, row) : -infinity;
    const float d_lse =
        is_query && params_.d_lse.data != nullptr ? *at<float>(params_.d_lse, row) : 0;
    const float delta = delta_of_turn<Width>(turn) - d_lse;
    if (turn >= turns) return;
    const Record record(params_, tile_);
    const bool blind = lse <= lowest_lse;
    record.lse_log2()[top_ + row] = blind ? infinity : lse * log2_e;
    record.deltas()[top_ + row] = blind ? 0 : delta;
  }

  ATTNJIT_INLINE void clear_dq_accum() const {
    const GradientWorkspace& workspace = params_.workspace;
    if (!workspace.clears_dq_accum || !is_in_round<Traits>(params_.round, tile_.sequence)) return;
    const Record record(params_, tile_);
    const int columns = params_.forward.tile_queries.quotient(workspace.dq_accum_floats);
    for (int i = 4 * lane_index(); i < strip_rows * columns; i += 4 * warp_lanes)
      Piece<4>{}.store_as<float>(record.dq_accum(), top_ * columns + i);
  }

 private:
  /// delta = dO . O, which equals the row's sum of P * dP.
  template <int Width>
  ATTNJIT_INLINE float delta_of_turn(int wanted) const {
    if (queries() <= 0) return 0;
    float sums[turns] = {};
    ATTNJIT_NO_UNROLL
    for (int column = lane_index() % row_lanes * Width; column < Traits::v_head_dim;
         column += row_lanes * Width) {
      const auto load = [&](const TensorRef& tensor, int turn) {
        // Rows past the end read the last one again, since a branch would hold the next loads up.
        const int row = min(turn * turn_rows + lane_index() / row_lanes, queries() - 1);
        const i64 offset = Width > 1 ? column : column * tensor.column_stride;
        return Piece<Width>::template load_as<Element>(at<Element>(tensor, row), offset);
      };
      Piece<Width> out[turns];
      Piece<Width> d_out[turns];
      ATTNJIT_UNROLL
      for (int turn = 0; turn < turns; ++turn) {
        out[turn] = load(params_.forward.out, turn);
        d_out[turn] = load(params_.d_out, turn);
      }
      ATTNJIT_UNROLL
      for (int i = 0; i < Width; ++i) {
        ATTNJIT_UNROLL
        for (int turn = 0; turn < turns; ++turn)
          sums[turn] = fma(out[turn].values[i], d_out[turn].values[i], sums[turn]);
      }
    }
    float delta = 0;
    ATTNJIT_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      const float sum = RowLanes<row_lanes>::row_sum(sums[turn]);
      if (turn == wanted) delta = sum;
    }
    return delta;
  }

  template <class T>
  ATTNJIT_INLINE const T* at(const TensorRef& tensor, int row) const {
    return rows_of<Traits>(tensor, tile_).template at<T>(top_) + row * tensor.row_stride;
  }

  /// The sequence's queries from its first row on.
  ATTNJIT_INLINE int queries() const { return tile_.sequence.q_len - tile_.first_query - top_; }

  const Params& params_;
  const Tile& tile_;
  int top_;
};

/// Neighbouring warps take neighbouring heads of the same queries, which suits DRAM.
template <class Traits, int Width>
ATTNJIT_INLINE void start_records(const Params& params) {
  constexpr int warps = Traits::threads / warp_lanes;
  const Divisor& heads = params.forward.heads;
  const int tile_strips = params.forward.tile_queries.value / strip_rows;
  ATTNJIT_NO_UNROLL
  for (int number = cta_index() * warps + warp_index();; number += cta_count() * warps) {
    const int record = heads.quotient(number) / tile_strips;
    if (record >= params.workspace.records) return;
    const Tile tile = numbered_tile<Traits>(params.forward, record, heads.remainder(number));
    if (!Record::exists(tile)) continue;
    const Strip<Traits> strip(params, tile, heads.quotient(number) % tile_strips * strip_rows);
    strip.template write_statistics<Width>();
    strip.clear_dq_accum();
  }
}

/// Even where bad lengths make records overlap, no CTA may wait for a semaphore that was left
/// unset.
template <class Traits>
ATTNJIT_INLINE void clear_semaphores(const Params& params) {
  const GradientWorkspace& workspace = params.workspace;
  if (workspace.dq_accum == nullptr) return;
  ATTNJIT_NO_UNROLL
  for (int index = cta_index() * Traits::threads + thread_index();
       index < workspace.records * params.forward.heads.value;
       index += cta_count() * Traits::threads)
    workspace.dq_semaphores[index] = 0;
}

template <class Traits, int Width>
ATTNJIT_INLINE void preprocess_in_pieces(const Params& params) {
  if (params.workspace.records > 0) start_records<Traits, Width>(params);
  clear_unwritten_queries<Traits, Width>(params);
  clear_unwritten_keys<Traits, Width>(params);
}

template <class Traits>
ATTNJIT_INLINE void backward_preprocess(const Params& params) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (cta_index() == 0 && thread_index() == 0) *params.forward.schedule.counter = 0;
  clear_semaphores<Traits>(params);
  if (params.aligned) {
    preprocess_in_pieces<Traits, 8>(params);
  } else {
    preprocess_in_pieces<Traits, 1>(params);
  }
  if (params.d_bias.data != nullptr)
    clear<Traits, float, 1>(params.d_bias, {0, params.d_bias.rows});
  for (const InputGradient& gradient : params.d_mod_inputs) clear<Traits>(gradient);
}

}  // namespace attnjit::device::common
