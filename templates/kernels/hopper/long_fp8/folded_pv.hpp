// O += P V in two levels. The tensor cores sum a stretch of blocks in registers, and fold() adds
// that to the rest of O, in shared memory. Rows of ones under V^T give the sums of P as well.
#pragma once

#include "kernels/hopper/long_fp8/softmax.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class FoldedPvProduct {
  using Output = WgmmaLayout<Traits::v_head_dim>;
  using Folded = typename Storage<Traits>::Folded;
  static constexpr int rows = Output::rows;
  static constexpr int width = Folded::piece_values;

 public:
  ATTNJIT_INLINE explicit FoldedPvProduct(Storage<Traits>& storage)
      : v_(storage.v()), folded_(storage.folded.all[0]) {}

  ATTNJIT_INLINE void clear() {
    stretch_.clear();
    has_folded_ = restarts_ = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) folded_sum_[r] = folded_factor_[r] = 0;
  }

  ATTNJIT_INLINE void start(const Fp8Operand<Traits::block_keys>& p) {
    const auto& v = v_.wait();
    pin(stretch_.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::block_keys / 32; ++i) {
      Traits::PvWgmma::add(
          stretch_.values, p.words[i],
          [&](int column) { return v.fixed_column_operand(i, column); }, restarts_ && i == 0);
    }
    restarts_ = false;
    wgmma_commit();
  }

  /// The product's P keeps its registers until now.
  ATTNJIT_INLINE void finish(Fp8Operand<Traits::block_keys>& p) {
    wgmma_wait<0>(stretch_.values);
    pin(p.words);
    v_.pop();
  }

  /// Follows a change of the references.
  ATTNJIT_INLINE void rescale(const float (&factor)[rows]) {
    stretch_.scale_rows(factor);
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      folded_sum_[r] *= factor[r];
      folded_factor_[r] *= factor[r];
    }
  }

  /// Ends a stretch. `factor` leads to the references of the next. Where shared memory has room
  /// only for a bf16 O, what that leaves out stays in the registers.
  ATTNJIT_INLINE void fold(const float (&factor)[rows]) {
    ATTNJIT_UNROLL
    for (int piece = 0; piece < Folded::pieces; ++piece) {
      Floats<width> whole = whole_piece(piece);
      pin(whole.at);  // A store straight from the accumulators would serialise the products.
      const Words<4> words = Folded::packed(whole.at);
      folded_.at[piece][thread_index()] = words;
      if constexpr (Folded::is_rounded) {
        ATTNJIT_UNROLL
        for (int i = 0; i < width; ++i) {
          stretch_.values[piece * width + i] =
              (whole.at[i] - Folded::value(words, i)) * factor[i / 2 % rows];
        }
      }
    }
    has_folded_ = true;
    restarts_ = !Folded::is_rounded;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      folded_sum_[r] = (folded_sum_[r] + stretch_(r, Output::slots)) * factor[r];
      if constexpr (Folded::is_rounded)
        stretch_(r, Output::slots) = stretch_(r, Output::slots + 1) = 0;
      folded_factor_[r] = factor[r];
    }
  }

  /// These two follow the tile's last product.
  ATTNJIT_INLINE Fragment<Output> whole_o() const {
    Fragment<Output> o;
    ATTNJIT_UNROLL
    for (int piece = 0; piece < Folded::pieces; ++piece) {
      const Floats<width> whole = whole_piece(piece);
      ATTNJIT_UNROLL
      for (int i = 0; i < width; ++i) o.values[piece * width + i] = whole.at[i];
    }
    return o;
  }

  ATTNJIT_INLINE Floats<rows> sums() const {
    return {
        {folded_sum_[0] + stretch_(0, Output::slots), folded_sum_[1] + stretch_(1, Output::slots)}};
  }

 private:
  /// A piece of the folded O, with the stretch added.
  ATTNJIT_INLINE Floats<width> whole_piece(int piece) const {
    const Words<4> words = has_folded_ ? folded_.at[piece][thread_index()] : Words<4>{};
    Floats<width> whole;
    ATTNJIT_UNROLL
    for (int i = 0; i < width; ++i)
      whole.at[i] = fma(Folded::value(words, i), folded_factor_[i / 2 % rows],
                        stretch_.values[piece * width + i]);
    return whole;
  }

  typename Storage<Traits>::VCursor v_;
  Folded& folded_;
  Fragment<WgmmaLayout<Traits::PvWgmma::columns>> stretch_;  ///< O, and then the sums of P.
  float folded_sum_[rows];
  float folded_factor_[rows];  ///< It brings the folded O to the present reference.
  bool has_folded_;
  bool restarts_;  ///< The next product overwrites the registers, which spares clearing them.
};

}  // namespace attnjit::device::hopper
