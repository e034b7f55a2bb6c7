// The two products of sliced-K decode, which a warp makes by itself with mma.sync. They go through
// K and V in patches of 16 keys by 32 bytes, each of which is one load.
//
// With paired heads, every row is multiplied by both heads, and keeps the result of its own.
#pragma once

#include "kernels/hopper/products.hpp"

namespace attnjit::device::hopper {

/// Every warp holds the same 16 rows, in the registers that wgmma would give them.
template <int Columns>
struct SliceLayout : WgmmaLayout<Columns> {
  ATTNJIT_INLINE static int first_row() { return lane_index() / 4; }
};

template <class Traits>
inline constexpr int slice_keys = Traits::block_keys / Storage<Traits>::consumer_warps;

template <class Traits>
struct SliceScoreLayout : SliceLayout<slice_keys<Traits>> {
  using InSlice = SliceLayout<slice_keys<Traits>>;

  ATTNJIT_INLINE static int first_column() {
    return thread_index() / warp_lanes * slice_keys<Traits> + InSlice::first_column();
  }

  /// The other warps' slices lie between one block's slots and the next's.
  ATTNJIT_INLINE static int slots_before(int column) {
    const int keys = max(column, 0);
    return keys / Traits::block_keys * InSlice::slots +
           min(InSlice::slots_before(keys % Traits::block_keys), InSlice::slots);
  }
};

/// Paired heads lie side by side. Each has the columns of whole pieces of 16 bytes, or more.
template <class Traits>
using SliceOutputLayout =
    SliceLayout<Traits::tile_kv_heads *
                round_up(Traits::v_head_dim, RowCodec<Traits>::has_nibbles ? 32 : 16)>;

/// Whether row r of a lane belongs to the second of paired heads.
template <class Traits>
ATTNJIT_INLINE bool has_second_head(const ForwardParams& params, const Tile& tile, int r) {
  const Row row = lane_row<SliceLayout<8>>(params, tile, r);
  return Traits::tile_kv_heads == 2 && kv_head_of<Traits>(params, tile, row) % 2 == 1;
}

template <class Traits>
ATTNJIT_INLINE void sync_slices() {
  sync_named<Traits::warpgroups * warpgroup_threads>(first_ping_pong_barrier);
}

/// S = Q K^T, for the warp's slice. S is complete when start() returns.
template <class Traits>
class SliceQkProduct : public QkProduct<Traits, SliceScoreLayout<Traits>> {
  using Base = QkProduct<Traits, SliceScoreLayout<Traits>>;
  using Key = typename Traits::Key;
  using Operand = typename Traits::QkOperand;
  using Base::steps;
  static constexpr bool widens = !is_same<Key, Operand>;

 public:
  using Base::Base;
  using Layout = SliceScoreLayout<Traits>;

  ATTNJIT_INLINE static int first_row(int /*warp*/) { return 0; }

  /// The warps share Q, so what it needs is done once for all of them.
  ATTNJIT_INLINE void prepare_q(float sign) {
    if constexpr (widens) {
      rewrite_q([](auto& q, int row) { interleave_columns(q, row); });
    } else {
      this->q_.wait();
      if (is_quantised<Key> || sign == 1) return;
      if (this->warp_ == 0) Base::multiply_q(sign);
      sync_slices<Traits>();
    }
  }

  ATTNJIT_INLINE void enter(const ForwardParams& params, const Tile& tile) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r)
      has_second_head_[r] = has_second_head<Traits>(params, tile, r);
  }

  ATTNJIT_INLINE void start(Fragment<Layout>& s) {
    auto& sums = this->sums(s);
    multiply(sums, 0);
    if constexpr (Traits::tile_kv_heads == 2) {
      Choose<is_same<Operand, int8>, int, float> second[Fragment<Layout>::size];
      multiply(second, 1);
      keep_own_head(sums, second);
    }
  }

  template <int Later>
  ATTNJIT_INLINE void finish(Fragment<Layout>& s, bool last_of_tile) {
    sync_warp();
    this->release(s, last_of_tile);
  }

 protected:
  /// Makes Q fp16, and calls reorder(tile, row) for the order in which K's columns come.
  template <class Reorder>
  ATTNJIT_INLINE void rewrite_q(Reorder reorder) {
    auto& q = this->q_.wait();
    float (&q_units)[Traits::tile_rows] = this->storage_.slices.all[0].q_units;
    if (const int row = thread_index() / 4; row < Traits::tile_rows) {
      if constexpr (Base::rescales_q) q_units[row] = rewrite_in_fp16(q, row);
      reorder(q, row);
    }
    sync_slices<Traits>();
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r)
      this->q_unit_[r] = q_units[Layout::first_row() + Layout::row(r)];
  }

  /// The rows of the second of paired heads take their sums from `second`.
  template <class Sums>
  ATTNJIT_INLINE void keep_own_head(Sums& sums, const Sums& second) const {
    ATTNJIT_UNROLL
    for (int i = 0; i < Fragment<Layout>::size; ++i)
      sums[i] = has_second_head_[i / 2 % 2] ? second[i] : sums[i];
  }

  /// Where this lane points in the first patch of Q, and of the slice.
  ATTNJIT_INLINE u32 first_query() {
    return this->q_.front().piece(lane_index() % 16, lane_index() / 16);
  }
  ATTNJIT_INLINE u32 first_key() {
    const int lane = lane_index();
    return this->k_.front().piece(this->warp_ * slice_keys<Traits> + lane / 16 * 8 + lane % 8,
                                  lane / 8 % 2);
  }

  bool has_second_head_[Layout::rows];

 private:
  template <class Sums>
  ATTNJIT_INLINE void multiply(Sums& sums, int head) {
    const auto& q = this->q_.front();
    const auto& k = this->k_.front();
    const u32 first_query = this->first_query();
    const u32 first_key = this->first_key();
    ATTNJIT_UNROLL
    for (auto& sum : sums) sum = 0;
    uint4 patches[slice_keys<Traits> / 16];
    ATTNJIT_UNROLL
    for (int step = 0; step < steps; ++step) {
      const uint4 queries = load_matrices<false>(q.stepped(first_query, step / 4, 0, step % 4 * 2));
      ATTNJIT_UNROLL
      for (int i = 0; i < slice_keys<Traits> / 16; ++i) {
        uint4& m = patches[i];
        // An 8-bit patch that is widened lasts for two steps.
        const int patch = 2 * head + (widens ? step / 2 : step);
        if (!widens || step % 2 == 0)
          m = load_matrices<false>(k.stepped(first_key, patch / 4, i * 16, patch % 4 * 2));
        mma_16x8<Operand>(sums + 8 * i, queries, keys(m.x, m.y, step));
        mma_16x8<Operand>(sums + 8 * i + 4, queries, keys(m.z, m.w, step));
      }
    }
  }

  ATTNJIT_INLINE static uint2 keys(u32 left, u32 right, int step) {
    if constexpr (widens) {
      return widen_four<Key>(step % 2 == 0 ? left : right);
    } else {
      return {left, right};
    }
  }
};

/// O += P V, for the warp's slice. With an 8-bit V, every sixteen columns of O come as the eight
/// even ones and then the eight odd ones.
template <class Traits>
class SlicePvProduct {
  using Value = typename Traits::Value;
  using Operand = typename Traits::PvOperand;
  using Scores = SliceScoreLayout<Traits>;
  using Layout = SliceOutputLayout<Traits>;
  static constexpr int steps = slice_keys<Traits> / 16;
  static constexpr int columns = Traits::tile_kv_heads * Traits::v_head_dim;
  static constexpr int patches =
      ceil_div(row_format<Traits>().bytes(columns) * int{sizeof(Value)}, 32);

 public:
  ATTNJIT_INLINE SlicePvProduct(Storage<Traits>& storage, int warp)
      : storage_(storage), v_(storage.v()), warp_(warp) {}

  /// Between these two, O may be in a unit of the product's own.
  ATTNJIT_INLINE void enter(const ForwardParams& /*params*/, const Tile& /*tile*/) {}
  ATTNJIT_INLINE void finish(Fragment<Layout>& /*o*/) const {}

  ATTNJIT_INLINE void rescale(Fragment<Layout>& o, const float (&factors)[Layout::rows]) {
    o.scale_rows(factors);
  }

  ATTNJIT_INLINE void clear_v_from(int row) { clear_v_rows<Traits>(v_, row, warp_); }

  ATTNJIT_INLINE void add(const Fragment<Scores>& p, Fragment<Layout>& o) {
    for_each_patch(p, [&](int /*key*/, int patch, const uint4& weights, const uint4& m) {
      add_piece(o, 2 * patch, weights, m.x, m.y);
      add_piece(o, 2 * patch + 1, weights, m.z, m.w);
    });
  }

 protected:
  /// Waits for V, calls visit(first key, patch, their P, their V) over the slice, and frees V.
  template <class Visit>
  ATTNJIT_INLINE void for_each_patch(const Fragment<Scores>& unrounded, Visit visit) {
    u32 p[steps][4];
    Scores::template to_operand<Operand>(unrounded.values, p);
    const auto& v = v_.wait();
    const u32 first = v.piece(warp_ * slice_keys<Traits> + lane_index() % 16, lane_index() / 16);
    ATTNJIT_UNROLL
    for (int step = 0; step < steps; ++step) {
      const uint4 weights{p[step][0], p[step][1], p[step][2], p[step][3]};
      ATTNJIT_UNROLL
      for (int patch = 0; patch < patches; ++patch) {
        visit(step * 16, patch, weights,
              load_matrices<true>(v.stepped(first, patch / 4, step * 16, patch % 4 * 2)));
      }
    }
    sync_warp();
    v_.pop();
  }

  /// Those of the block that is next.
  ATTNJIT_INLINE auto& scales() const { return storage_.v_scales.all[v_.stage()]; }

  Storage<Traits>& storage_;
  typename Storage<Traits>::VCursor v_;

 private:
  /// Takes 16 bytes of V's columns, of which a lane has two `early` keys and two `late` ones.
  ATTNJIT_INLINE static void add_piece(Fragment<Layout>& o, int piece, const uint4& weights,
                                       u32 early, u32 late) {
    if constexpr (is_quantised<Value>) {
      if (16 * piece >= columns) return;
      const uint2 a = widen_four<Value, true>(early);
      const uint2 b = widen_four<Value, true>(late);
      mma_16x8<Operand>(o.values + 8 * piece, weights, {a.x, b.x});
      mma_16x8<Operand>(o.values + 8 * piece + 4, weights, {a.y, b.y});
    } else {
      mma_16x8<Operand>(o.values + 4 * piece, weights, {early, late});
    }
  }

  int warp_;
};

}  // namespace attnjit::device::hopper
