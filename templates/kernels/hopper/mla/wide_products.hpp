// The two products of the MLA loop for a tile of 64 rows, by wgmma.
#pragma once

#include "kernels/hopper/mla/storage.hpp"

namespace attnjit::device::hopper::mla {

/// S = Q K^T. Q is held in registers, since reading it again for each block would take more of
/// shared memory's time than the products take of the tensor cores'.
template <class Traits>
class WideQk {
  using Shared = Storage<Traits>;
  static constexpr int held_steps = Shared::qk_steps - Shared::spilled_steps;

 public:
  using Layout = WgmmaLayout<Traits::block_keys>;

  ATTNJIT_INLINE WideQk(Shared& storage, int warp) : storage_(storage), warp_(warp) {}

  ATTNJIT_INLINE int first_row() const { return warp_ * Layout::warp_rows; }

  ATTNJIT_INLINE void hold(int step, const uint4& q) {
    if (step >= held_steps) return storage_.spilled_q.store(step - held_steps, warp_, q);
    q_[step][0] = q.x, q_[step][1] = q.y, q_[step][2] = q.z, q_[step][3] = q.w;
  }

  ATTNJIT_INLINE void start(Fragment<Layout>& s, const typename Shared::KTile& k) const {
    const auto keys = [&](int step) {
      return [&k, step](int /*key*/) { return k.column_operand(step); };
    };
    wgmma_begin();
    Traits::SpilledQkWgmma::assign(s.values, storage_.spilled_q.operand(0), keys(held_steps));
    ATTNJIT_UNROLL
    for (int i = 1; i < Shared::spilled_steps; ++i)
      Traits::SpilledQkWgmma::add(s.values, storage_.spilled_q.operand(i), keys(held_steps + i));
    ATTNJIT_UNROLL
    for (int i = 0; i < held_steps; ++i) Traits::QkWgmma::add(s.values, q_[i], keys(i));
    wgmma_commit();
  }

  ATTNJIT_INLINE static void finish(Fragment<Layout>& s) { wgmma_wait<0>(s.values); }

 private:
  Shared& storage_;
  int warp_;
  u32 q_[held_steps][4];
};

/// Both output warpgroups hold the same rows.
template <int Columns>
struct WideOutputLayout : WgmmaLayout<Columns> {
  ATTNJIT_INLINE static int first_row() { return WgmmaLayout<Columns>::first_row() % wgmma_rows; }
};

/// O += P V, for a warpgroup's half of the columns.
template <class Traits>
class WidePv {
 public:
  using Layout = WideOutputLayout<Traits::tile_columns>;

  ATTNJIT_INLINE explicit WidePv(int warp)
      : first_column_(warp / warpgroup_warps * Traits::tile_columns) {}

  ATTNJIT_INLINE int first_column() const { return first_column_; }

  /// Starts the product for 16 keys.
  ATTNJIT_INLINE void add(Fragment<Layout>& o, const typename Storage<Traits>::Slot& slot,
                          int step) const {
    if (step == 0) {
      pin(o.values);
      wgmma_begin();
    }
    Traits::PvWgmma::add(o.values, slot.pv.p.column_operand(step), [&](int /*column*/) {
      return slot.pv.v.row_operand(step, first_column_);
    });
    if (step == Traits::block_keys / 16 - 1) wgmma_commit();
  }

  ATTNJIT_INLINE static void finish(Fragment<Layout>& o) { wgmma_wait<0>(o.values); }

 private:
  int first_column_;
};

}  // namespace attnjit::device::hopper::mla
