// A consumer warpgroup's five products. Each function starts one, as a wgmma group of its own.
#pragma once

#include "arch/sm90/shared_moves.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

/// S and dP are computed transposed, with keys for rows. P and dS then are the register operands
/// that dV and dK want, and only dQ needs dS in shared memory.
template <class Traits>
class BackwardProducts {
  using Element = typename Traits::Element;
  using Shared = BackwardStorage<Traits>;
  using ScoreTile = typename Shared::ScoreTile;
  using Scores = Halves<Traits::block_keys, Traits::tile_rows, !Traits::stores_ds>;
  static constexpr int depth = wgmma_depth<Element>;
  static constexpr int own_steps = Scores::own_columns / depth;

 public:
  using ScoreLayout = Transposed<Scores>;
  template <class Wgmma>
  using DkvLayout =
      Halves<Traits::block_keys, Wgmma::columns*(Shared::shares_p ? 2 : 1), !Traits::stores_ds>;

  /// P or dS, rounded to the 16 bits of an operand.
  struct Rounded {
    u32 words[own_steps][4];

    ATTNJIT_INLINE explicit Rounded(const Fragment<ScoreLayout>& values) {
      Scores::template to_operand<Element>(values.values, words);
    }
  };

  ATTNJIT_INLINE explicit BackwardProducts(int warp) : warpgroup_(warp / warpgroup_warps) {}

  /// S^T = K Q^T, or dP^T = V dO^T.
  template <int Terms, class Keys, class Queries>
  ATTNJIT_INLINE void start_scores(Fragment<ScoreLayout>& scores, const Keys& keys,
                                   const Queries& queries) const {
    start<typename Traits::QkWgmma, Terms>(
        scores, [&](int step) { return keys.column_operand(step, Scores::top(warpgroup_)); },
        [&](int step) { return queries.column_operand(step, Scores::left(warpgroup_)); });
  }

  /// Writes this warpgroup's half where the other can read it, after a fence and a barrier.
  ATTNJIT_INLINE void share(const Rounded& rounded, ScoreTile& tile) const {
    const int warp_row = Scores::first_row() / Scores::warp_rows * Scores::warp_rows;
    const u32 own =
        tile.piece(warp_row + lane_index() % 16, Scores::left(warpgroup_) / 8 + lane_index() / 16);
    ATTNJIT_UNROLL
    for (int i = 0; i < own_steps; ++i) {
      const u32(&words)[4] = rounded.words[i];
      store_matrices(tile.stepped(own, i / 4, 0, i % 4 * 2),
                     {words[0], words[1], words[2], words[3]});
    }
  }

  /// The same, for a tile whose rows are queries. Each warpgroup's keys are one chunk of it.
  ATTNJIT_INLINE void share_transposed(const Rounded& rounded, ScoreTile& tile) const {
    const int warp = thread_index() / warp_lanes % warpgroup_warps;
    const u32 own =
        tile.piece(lane_index() / 16 * 8 + lane_index() % 8, 2 * warp + lane_index() / 8 % 2);
    ATTNJIT_UNROLL
    for (int i = 0; i < own_steps; ++i) {
      const u32(&words)[4] = rounded.words[i];
      store_transposed_matrices(tile.stepped(own, warpgroup_, i * depth, 0),
                                {words[0], words[1], words[2], words[3]});
    }
  }

  /// dK += dS^T Q, or dV += P^T dO. The left operand comes from `tile` if the warpgroups share it.
  template <class Wgmma, class Queries>
  ATTNJIT_INLINE void start_dkv(Fragment<DkvLayout<Wgmma>>& sums, const Rounded& rounded,
                                const Queries& queries, const ScoreTile* tile = nullptr) const {
    const int left = DkvLayout<Wgmma>::left(warpgroup_);
    pin(sums.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::tile_rows / depth; ++i) {
      const auto right = [&](int) { return queries.row_operand(i, left); };
      if constexpr (Shared::shares_p) {
        Wgmma::add(sums.values, tile->column_operand(i), right);
      } else {
        Wgmma::add(sums.values, rounded.words[i], right);
      }
    }
    wgmma_commit();
  }

  /// dQ = dS K, over the keys of both warpgroups.
  template <class Layout, class Keys>
  ATTNJIT_INLINE void start_dq(Fragment<Layout>& d_q, const ScoreTile& d_s,
                               const Keys& keys) const {
    start<typename Traits::DqWgmma, Traits::block_keys>(
        d_q, [&](int step) { return d_s.row_operand(step, Layout::top(warpgroup_)); },
        [&](int step) { return keys.row_operand(step, Layout::left(warpgroup_)); });
  }

  /// dQ^T = K^T dS^T, for one chunk of 64 columns of K.
  template <class Layout, class Keys>
  ATTNJIT_INLINE void start_transposed_dq(Fragment<Layout>& d_q, const ScoreTile& d_s,
                                          const Keys& keys, int chunk) const {
    start<typename Traits::DqWgmma, Traits::block_keys>(
        d_q, [&](int step) { return keys.row_operand(step, chunk * wgmma_rows); },
        [&](int step) { return d_s.column_operand(step); });
  }

  ATTNJIT_INLINE int warpgroup() const { return warpgroup_; }

 private:
  /// A product of two operands in shared memory. left(i) and right(i) give those of its step i.
  template <class Wgmma, int Terms, class Layout, class Left, class Right>
  ATTNJIT_INLINE static void start(Fragment<Layout>& result, Left left, Right right) {
    wgmma_begin();
    Wgmma::assign(result.values, left(0), [&](int) { return right(0); });
    ATTNJIT_UNROLL
    for (int i = 1; i < ceil_div(Terms, depth); ++i)
      Wgmma::add(result.values, left(i), [&](int) { return right(i); });
    wgmma_commit();
  }

  int warpgroup_;
};

}  // namespace attnjit::device::hopper
