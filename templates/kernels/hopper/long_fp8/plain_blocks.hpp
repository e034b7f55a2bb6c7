// Finds the plain blocks, in which the score pipeline has nothing to do: no score is hidden or
// changed, and each row has one positive descale. Softmax takes those as Q K^T leaves them.
#pragma once

#include "arch/gpu.hpp"
#include "attention/descale.hpp"
#include "attention/mask.hpp"

namespace attnjit::device::hopper {

template <class Traits, RowLayout Layout>
class PlainBlocks {
  static constexpr int rows = Layout::rows;
  static_assert(!Traits::sparse && !Traits::leading_keys && !Traits::key_indices &&
                !Traits::precise);

 public:
  ATTNJIT_INLINE PlainBlocks(const ForwardParams& params, int warp)
      : params_(params), first_row_(warp * Layout::warp_rows) {}

  ATTNJIT_INLINE void enter(const Tile& tile) {
    const auto query = [&](int row) {
      return Row(tile, params_.packing, first_row_ + row).query();
    };
    const Interval unmasked = Mask<Traits>(params_.mask, tile.sequence)
                                  .unmasked_blocks(query(0), query(Layout::warp_rows - 1));
    block_ = uniform(tile.blocks.last);
    blocks_ = {uniform(unmasked.begin), uniform(enter_descales(tile) ? unmasked.end : 0)};
  }

  /// Goes through the tile's blocks, which are visited backwards, and tells whether each is plain.
  ATTNJIT_INLINE bool next() {
    const bool is_candidate = !changes_scores<Traits> && blocks_.contains(block_--);
    if constexpr (Traits::block_descales && !changes_scores<Traits>) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) descale_.at[r] = of_row_[r] * of_keys_;
      fetch();
      return are_positive(descale_.at) && is_candidate;
    } else {
      return is_candidate;
    }
  }

  /// What a plain block's rows of S have yet to be multiplied by. Descales that have no blocks are
  /// in the softmax's scale already.
  ATTNJIT_INLINE const Floats<rows>& descale() const { return descale_; }

 private:
  /// Returns false if they allow no block to be plain.
  ATTNJIT_INLINE bool enter_descales(const Tile& tile) {
    const Descale& q = params_.descales.q;
    const Descale& k = params_.descales.k;
    const int sequence = tile.sequence.index;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Row row = lane_row<Layout>(params_, tile, r);
      of_row_[r] = params_.score.sign *
                   (Traits::block_descales
                        ? q.of_row(sequence, row.query(), row.head())
                        : q.of_head(sequence, row.head()) * k.of_head(sequence, tile.kv_head));
    }
    if constexpr (Traits::block_descales) {
      const int key = block_ * Traits::block_keys;
      run_ = min(k.rows.quotient(key + Layout::first_column()), k.blocks - 1);
      key_in_run_ = uniform(key - run_ * k.rows.value);
      of_head_ = k.row<float>(uniform(sequence), 0, k.heads.quotient(uniform(tile.kv_head)));
      of_keys_ = k.data == nullptr ? k.value : of_head_[k.offset(0, run_, 0)];
      return k.blocks == 1 || k.rows.value % Traits::block_keys == 0;
    } else {
      return are_positive(of_row_);
    }
  }

  /// Loads K's descale a block ahead, since a load queues behind the products already started. Each
  /// lane finds its own run, or the assembler would wait at once, to fill a uniform register.
  ATTNJIT_INLINE void fetch() {
    const Descale& k = params_.descales.k;
    key_in_run_ -= Traits::block_keys;
    if (key_in_run_ >= 0 || block_ < 0) return;
    key_in_run_ += k.rows.value;
    of_keys_ = of_head_[k.offset(0, --run_, 0)];
  }

  ATTNJIT_INLINE static bool are_positive(const float (&factors)[rows]) {
    return !Layout::any(factors[0] < min_scale || factors[1] < min_scale);
  }

  const ForwardParams& params_;
  int first_row_;
  Interval blocks_;
  int block_;             ///< The one that next() will tell of.
  float of_row_[rows];    ///< The row's descale, with the scale's sign.
  const float* of_head_;  ///< The descales of K, each for a run of keys.
  int run_;
  int key_in_run_;  ///< Where the block starts.
  float of_keys_;
  Floats<rows> descale_{{1, 1}};
};

}  // namespace attnjit::device::hopper
