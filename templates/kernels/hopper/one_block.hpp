// The main loop for sequences whose keys fit one block. A tile then has no second block under whose
// products its softmax could run, so two CTAs share an SM and fill each other's waits. Their
// registers suffice because S and O are never held together, and O comes in slices of columns.
#pragma once

#include "kernels/hopper/scorer.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class OneBlockLoop {
  using Scores = WgmmaLayout<Traits::block_keys>;
  using Slice = WgmmaLayout<Traits::tile_columns>;
  using Out = typename Traits::Out;
  using PvOperand = typename Traits::PvOperand;
  static_assert(sizeof(Out) == 2);
  static constexpr int steps = Traits::block_keys / wgmma_depth<PvOperand>;
  /// The row max is never stale here. But with any headroom, an exponent takes one instruction.
  static constexpr int headroom = 8;

 public:
  ATTNJIT_INLINE OneBlockLoop(const ForwardParams& params, Storage<Traits>& storage, int warp)
      : params_(params),
        staged_(storage.out_slots.all[0]),
        tiles_(storage.tiles()),
        v_(storage.v()),
        softmax_(params.score.scale_log2),
        scorer_(params, storage, warp) {}

  ATTNJIT_INLINE void run() {
    for_each_tile<Traits>(params_, tiles_, [&](const Tile& tile) { attend(tile); });
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    Fragment<Scores> s;
    scorer_.start_first_qk(tile, softmax_, s);  // S = Q K^T
    scorer_.template finish_qk<0>(tile, 0, 0, s);
    scorer_.modify_and_mask(tile, {0, Step::full}, s);
    softmax_.step(s, true);  // S becomes P
    u32 p[steps][4];
    Scores::template to_operand<PvOperand>(s.values, p);

    const RowTotals<Slice::rows> totals = softmax_.finish();
    const Epilogue<Traits, Slice> epilogue(params_, tile, totals);
    epilogue.write_lse();
    raise_max_scores<Traits, Slice>(params_, tile, totals);
    v_.wait();
    ATTNJIT_NO_UNROLL
    for (int left = 0; left < Traits::v_head_dim; left += Traits::tile_columns) {
      Fragment<Slice> o = multiply_by_v(p, left);
      sync_warp();  // Every lane has read the slice before out of shared memory.
      const int columns = Traits::v_head_dim - left;
      if (columns <= Traits::tile_columns) v_.release();
      epilogue.write_output(o, [&](int r, Out* row, bool exists) {
        write_rows(o, r, exists ? row + left : nullptr, columns);
      });
    }
    v_.advance();
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  /// O = P V, for the slice that begins at column `left`.
  ATTNJIT_INLINE Fragment<Slice> multiply_by_v(const u32 (&p)[steps][4], int left) {
    Fragment<Slice> o{};
    pin(o.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < steps; ++i)
      Traits::PvWgmma::add(o.values, p[i],
                           [&](int column) { return v_.front().row_operand(i, left + column); });
    wgmma_commit();
    wgmma_wait<0>(o.values);
    return o;
  }

  /// Writes the warp's rows `r`. They pass through shared memory, so that eight lanes write a row's
  /// slice at once. That gains a tenth where rows straddle sectors. `own_row` is null for a row
  /// that does not exist.
  ATTNJIT_INLINE void write_rows(const Fragment<Slice>& o, int r, Out* own_row, int columns) {
    constexpr int pieces = Traits::tile_columns / 8;
    const int top = Slice::first_row() - lane_index() / 4 + Slice::row(r);
    ATTNJIT_UNROLL
    for (int first = 0; first < pieces; first += 4) {
      u32 pairs[4] = {};
      ATTNJIT_UNROLL
      for (int i = 0; i < min(4, pieces - first); ++i)
        pairs[i] = pack<Out>(o(r, 2 * (first + i)), o(r, 2 * (first + i) + 1));
      store_matrices(staged_.piece(top + lane_index() % 8, first + lane_index() / 8),
                     {pairs[0], pairs[1], pairs[2], pairs[3]});
    }
    sync_warp();
    const int piece = lane_index() % 8;
    ATTNJIT_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int row = 4 * half + lane_index() / 8;
      const uint4 eight = load_piece(staged_.piece(top + row, piece));
      // NOLINTNEXTLINE(performance-no-int-to-ptr): lanes can only exchange numbers
      auto* to = reinterpret_cast<uint4*>(shuffle(reinterpret_cast<u64>(own_row), 4 * row));
      if (to != nullptr && 8 * piece < columns) to[piece] = eight;
    }
  }

  const ForwardParams& params_;
  typename Storage<Traits>::OutTile& staged_;
  typename Storage<Traits>::TileCursor tiles_;
  typename Storage<Traits>::VCursor v_;
  Softmax<Scores, headroom, PvOperand> softmax_;
  Scorer<Traits> scorer_;
};

}  // namespace attnjit::device::hopper
