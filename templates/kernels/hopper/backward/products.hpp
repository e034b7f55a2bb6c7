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
  using Scores = Halves<Traits::block_keys, Traits::tile_rows>;
  static constexpr int depth = wgmma_depth<Element>;
  static constexpr int own_steps = Scores::own_columns / depth;

 public:
  using ScoreLayout = Transposed<Scores>;
  template <class Wgmma>
  using DkvLayout = Halves<Traits::block_keys, Wgmma::columns*(Shared::shares_p ? 2 : 1)>;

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
    using Wgmma = typename Traits::QkWgmma;
    const auto left = [&](int step) { return keys.column_operand(step, Scores::top(warpgroup_)); };
    const auto right = [&](int step) {
      return [&, step](int) { return queries.column_operand(step, Scores::left(warpgroup_)); };
    };
    wgmma_begin();
    Wgmma::assign(scores.values, left(0), right(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < ceil_div(Terms, depth); ++i) Wgmma::add(scores.values, left(i), right(i));
    wgmma_commit();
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

  /// dK += dS^T Q, or dV += P^T dO. The left operand comes from `tile` if the warpgroups share it.
  template <class Wgmma, class Queries>
  ATTNJIT_INLINE void start_dkv(Fragment<DkvLayout<Wgmma>>& sums, const Rounded& rounded,
                                const ScoreTile& tile, const Queries& queries) const {
    const int left = DkvLayout<Wgmma>::left(warpgroup_);
    pin(sums.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::tile_rows / depth; ++i) {
      const auto right = [&](int) { return queries.row_operand(i, left); };
      if constexpr (Shared::shares_p) {
        Wgmma::add(sums.values, tile.column_operand(i), right);
      } else {
        Wgmma::add(sums.values, rounded.words[i], right);
      }
    }
    wgmma_commit();
  }

  /// dQ = dS K, over the keys of both warpgroups.
  template <class Keys>
  ATTNJIT_INLINE void start_dq(Fragment<DqLayout<Traits>>& d_q, const ScoreTile& d_s,
                               const Keys& keys) const {
    using Wgmma = typename Traits::DqWgmma;
    using Layout = DqLayout<Traits>;
    const auto left = [&](int step) { return d_s.row_operand(step, Layout::top(warpgroup_)); };
    const auto right = [&](int step) {
      return [&, step](int) { return keys.row_operand(step, Layout::left(warpgroup_)); };
    };
    wgmma_begin();
    Wgmma::assign(d_q.values, left(0), right(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < Traits::block_keys / depth; ++i) Wgmma::add(d_q.values, left(i), right(i));
    wgmma_commit();
  }

 private:
  int warpgroup_;
};

}  // namespace attnjit::device::hopper
