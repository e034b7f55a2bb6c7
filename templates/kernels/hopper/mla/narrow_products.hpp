// The two products of the MLA loop for a tile of 16 or 32 rows, by mma.sync. Transposed products by
// wgmma would need Q in shared memory, where three blocks leave it no room.
#pragma once

#include "kernels/hopper/mla/storage.hpp"
#include "kernels/hopper/products.hpp"

namespace attnjit::device::hopper::mla {

/// A scoring warp holds 16 rows. The warps that hold the same rows divide the block's keys.
template <class Traits>
struct NarrowScoreLayout : WgmmaLayout<Traits::tile_rows> {
  using InWarp = WgmmaLayout<Traits::tile_rows>;
  static constexpr int warp_keys = Traits::tile_rows;
  static constexpr int row_warps = Traits::block_keys / warp_keys;

  ATTNJIT_INLINE static int warp() { return thread_index() / warp_lanes; }
  ATTNJIT_INLINE static int first_row() { return warp() / row_warps * 16 + lane_index() / 4; }
  ATTNJIT_INLINE static int first_column() {
    return warp() % row_warps * warp_keys + InWarp::first_column();
  }

  ATTNJIT_INLINE static bool any(bool vote) {
    return any_named<warpgroup_threads>(first_warpgroup_barrier, vote);
  }

  template <class Combine>
  ATTNJIT_INLINE static void join_warps(float (&found)[2], Combine combine) {
    auto& of_warps = shared_memory<Storage<Traits>>().found_in_rows;
    const auto row = [](int r) { return lane_index() / 4 + InWarp::row(r); };
    ATTNJIT_UNROLL
    for (int r = 0; r < 2; ++r) of_warps[warp()][row(r)] = found[r];
    sync_warpgroup(0);
    const int first = warp() / row_warps * row_warps;
    ATTNJIT_UNROLL
    for (int r = 0; r < 2; ++r) {
      found[r] = of_warps[first][row(r)];
      ATTNJIT_UNROLL
      for (int i = 1; i < row_warps; ++i) found[r] = combine(found[r], of_warps[first + i][row(r)]);
    }
    sync_warpgroup(0);
  }
};

/// S = Q K^T, with all of Q in registers. It is complete when start() returns.
template <class Traits>
class NarrowQk {
  using Shared = Storage<Traits>;

 public:
  using Layout = NarrowScoreLayout<Traits>;

  ATTNJIT_INLINE NarrowQk(Shared& /*storage*/, int warp) : warp_(warp) {}

  ATTNJIT_INLINE int first_row() const { return warp_ / Layout::row_warps * Layout::warp_rows; }
  ATTNJIT_INLINE void hold(int step, const uint4& q) { q_[step] = q; }

  ATTNJIT_INLINE void start(Fragment<Layout>& s, const typename Shared::KTile& k) const {
    const int lane = lane_index();
    const int first_key = warp_ % Layout::row_warps * Layout::warp_keys;
    const u32 first = k.piece(first_key + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    Fragment<Layout> odd;  // The sums of the odd steps, which need not wait for the even ones.
    s.clear();
    odd.clear();
    ATTNJIT_UNROLL
    for (int step = 0; step < Shared::qk_steps; ++step) {
      ATTNJIT_UNROLL
      for (int i = 0; i < Layout::warp_keys / 16; ++i) {
        const uint4 m = load_matrices<false>(k.stepped(first, step / 4, i * 16, step % 4 * 2));
        float* sums = (step % 2 == 0 ? s : odd).values + 8 * i;
        mma_16x8<typename Traits::Element>(sums, q_[step], {m.x, m.y});
        mma_16x8<typename Traits::Element>(sums + 4, q_[step], {m.z, m.w});
      }
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < s.size; ++i) s.values[i] += odd.values[i];
  }

  ATTNJIT_INLINE static void finish(Fragment<Layout>& /*s*/) {}

 private:
  int warp_;
  uint4 q_[Shared::qk_steps];
};

/// An output warp holds all rows of 64 columns, as one accumulator of wgmma's for each 16 rows.
template <int Rows>
struct NarrowOutputLayout : WgmmaLayout<64> {
  using Patch = WgmmaLayout<64>;
  static constexpr int rows = Rows / 8;

  ATTNJIT_INLINE static constexpr int index(int r, int j) {
    return r / 2 * 32 + Patch::index(r % 2, j);
  }
  ATTNJIT_INLINE static int first_row() { return lane_index() / 4; }

  template <class Element>
  ATTNJIT_INLINE static void store_row(const float (&values)[2 * Rows], int r, Element* destination,
                                       bool enabled) {
    Patch::store_row(part_of<64>(values, r / 2), r % 2, destination, enabled);
  }
};

/// O += P V, for a warp's columns.
template <class Traits>
class NarrowPv {
  static constexpr int patches = Traits::tile_rows / 16;
  static_assert(Traits::v_head_dim == 64 * output_warps);

 public:
  using Layout = NarrowOutputLayout<Traits::tile_rows>;

  ATTNJIT_INLINE explicit NarrowPv(int warp) : warp_(warp) {}

  ATTNJIT_INLINE int first_column() const { return 64 * warp_; }

  /// Takes 16 keys.
  ATTNJIT_INLINE void add(Fragment<Layout>& o, const typename Storage<Traits>::Slot& slot,
                          int step) const {
    const auto& [v, p] = slot.pv;
    const u32 first_p = p.piece(lane_index() % 16, lane_index() / 16);
    const u32 first_v = v.stepped(v.piece(lane_index() % 16, lane_index() / 16), warp_, 0, 0);
    uint4 weights[patches];
    ATTNJIT_UNROLL
    for (int patch = 0; patch < patches; ++patch)
      weights[patch] = load_matrices<false>(p.stepped(first_p, 0, patch * 16, step * 2));
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint4 m = load_matrices<true>(v.stepped(first_v, 0, step * 16, i * 2));
      ATTNJIT_UNROLL
      for (int patch = 0; patch < patches; ++patch) {
        float* sums = o.values + 32 * patch + 8 * i;
        mma_16x8<typename Traits::Element>(sums, weights[patch], {m.x, m.y});
        mma_16x8<typename Traits::Element>(sums + 4, weights[patch], {m.z, m.w});
      }
    }
  }

  /// Every lane has then read the slot.
  ATTNJIT_INLINE static void finish(Fragment<Layout>& /*o*/) { sync_warp(); }

 private:
  int warp_;
};

}  // namespace attnjit::device::hopper::mla
