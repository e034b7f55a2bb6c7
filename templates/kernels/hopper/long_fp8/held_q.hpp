// Q K^T for an 8-bit Q that stays in registers, which spares shared memory a fifth of its reads.
#pragma once

#include "kernels/hopper/products.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class HeldQProduct : public QkProduct<Traits> {
  using Base = QkProduct<Traits>;
  using Base::steps;

 public:
  using Base::Base;
  using typename Base::Layout;

  /// Takes Q out of its slot, and frees that for the next tile. The descale has the scale's sign.
  ATTNJIT_INLINE void prepare_q(float /*sign*/) {
    const auto& q = this->q_.wait();
    const u32 own = q.piece(Base::first_row(this->warp_) + lane_index() % 16, lane_index() / 16);
    ATTNJIT_UNROLL
    for (int i = 0; i < steps; ++i) {
      const uint4 m = load_matrices<false>(q.stepped(own, i / 4, 0, i % 4 * 2));
      held_[i][0] = m.x, held_[i][1] = m.y, held_[i][2] = m.z, held_[i][3] = m.w;
    }
    sync_warp();
    this->q_.pop();
  }

  ATTNJIT_INLINE void start(Fragment<Layout>& s) {
    using Wgmma = typename Traits::QkWgmma;
    wgmma_begin();
    Wgmma::assign(this->sums(s), held_[0], this->keys(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < steps; ++i) Wgmma::add(this->sums(s), held_[i], this->keys(i));
    wgmma_commit();
  }

  /// Leaves int8's sums as integers, for ScoreBlock.
  template <int Later>
  ATTNJIT_INLINE void finish(Fragment<Layout>& s, bool /*last_of_tile*/) {
    wgmma_wait<Later>(this->sums(s));
    this->k_.pop();
    ATTNJIT_UNROLL
    for (int i = 0; i < s.size; ++i) s.values[i] = __builtin_bit_cast(float, this->sums(s)[i]);
  }

 private:
  u32 held_[steps][4];
};

}  // namespace attnjit::device::hopper
