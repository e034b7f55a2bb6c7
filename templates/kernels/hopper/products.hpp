// A consumer warpgroup's two matrix products, with the registers and ring slots that they use.
#pragma once

#include "arch/sm90/rewrite.hpp"
#include "kernels/chunk_epilogue.hpp"
#include "kernels/hopper/gather.hpp"
#include "kernels/hopper/named_barriers.hpp"
#include "kernels/hopper/storage.hpp"
#include "kernels/max_scores.hpp"

namespace attnjit::device::hopper {

/// S = Q K^T, for the warpgroup's 64 rows and one block of keys.
template <class Traits, class ScoreLayout = WgmmaLayout<Traits::block_keys>>
class QkProduct {
 protected:
  using Element = typename Traits::Element;
  using Operand = typename Traits::QkOperand;
  static constexpr int steps = ceil_div(Traits::head_dim, wgmma_depth<Operand>);
  static constexpr bool rescales_q = !is_same<Element, Operand>;

 public:
  using Layout = ScoreLayout;

  ATTNJIT_INLINE QkProduct(Storage<Traits>& storage, int warp)
      : storage_(storage), q_(storage.q()), k_(storage.k()), warp_(warp) {}

  ATTNJIT_INLINE static int first_row(int warp) { return warp * Layout::warp_rows; }

  /// Waits for Q. A bf16 Q is rewritten in fp16 to meet a widened K. Beside a 16-bit K, Q takes the
  /// sign of the scale; beside a quantised one, the descale does.
  ATTNJIT_INLINE void prepare_q(float sign) {
    auto& q = q_.wait();
    if constexpr (rescales_q) {
      ATTNJIT_UNROLL
      for (int r = 0; r < Layout::rows; ++r)
        q_unit_[r] = rewrite_in_fp16(q, Layout::first_row() + Layout::row(r));
      sync_warpgroup(warp_);
    } else if constexpr (!is_quantised<typename Traits::Key>) {
      if (sign == 1) return;
      multiply_q(sign);
      sync_warpgroup(warp_);
    }
  }

  /// What row r of Q has been divided by.
  ATTNJIT_INLINE float q_unit(int r) const { return rescales_q ? q_unit_[r] : 1; }

  ATTNJIT_INLINE void wait_for_k() { k_.wait(); }

  ATTNJIT_INLINE void skip_k() {
    k_.wait();
    k_.pop();
  }

  /// Frees the K that wait_for_k() has waited for, with no product.
  ATTNJIT_INLINE void drop_k(bool last_of_tile) {
    k_.pop();
    if (last_of_tile) q_.pop();
  }

  /// With a staged bias, finish() leaves K's slot to be freed by free_k(), once the bias is read.
  ATTNJIT_INLINE u32 k_stage() const { return k_.stage(); }
  ATTNJIT_INLINE void free_k() {
    sync_warp();
    k_.pop();
  }

  /// Under a block mask, tells which block wait_for_k() has waited for.
  ATTNJIT_INLINE const Announcement& announced() const { return storage_.k_steps[k_.stage()]; }

  ATTNJIT_INLINE void start(Fragment<Layout>& s) {
    using Wgmma = typename Traits::QkWgmma;
    // The shuffle keeps the compiler from holding all of a wide Q's descriptors in registers.
    const int row = (Traits::wide_head ? uniform(warp_) : warp_) / warpgroup_warps * wgmma_rows;
    const auto queries = [&](int step) { return q_.front().column_operand(step, row); };
    wgmma_begin();
    Wgmma::assign(sums(s), queries(0), keys(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < steps; ++i) Wgmma::add(sums(s), queries(i), keys(i));
    wgmma_commit();
  }

  /// Waits for S, while `Later` products run on.
  template <int Later>
  ATTNJIT_INLINE void finish(Fragment<Layout>& s, bool last_of_tile) {
    wgmma_wait<Later>(sums(s));
    release(s, last_of_tile);
  }

 protected:
  ATTNJIT_INLINE void multiply_q(float sign) {
    const u32 signs = pack<Element>(sign, sign);
    q_.front().transform_rows(first_row(warp_),
                              [&](u32 pair) { return multiply_pairs<Element>(pair, signs); });
  }

  /// Frees K, and after the last block Q too. Leaves the finished sums in `s`.
  ATTNJIT_INLINE void release(Fragment<Layout>& s, bool last_of_tile) {
    if constexpr (!Traits::stages_bias) k_.pop();
    if (last_of_tile) q_.pop();
    if constexpr (is_same<Operand, int8>) {
      ATTNJIT_UNROLL
      for (int i = 0; i < s.size; ++i) s.values[i] = static_cast<float>(int_s_[i]);
    }
  }

  ATTNJIT_INLINE auto& sums(Fragment<Layout>& s) {
    if constexpr (is_same<Operand, int8>) {
      return int_s_;
    } else {
      return s.values;
    }
  }

  ATTNJIT_INLINE auto keys(int step) {
    return [=, this](int key) { return k_.front().fixed_column_operand(step, key); };
  }

  Storage<Traits>& storage_;
  typename Storage<Traits>::QCursor q_;
  typename Storage<Traits>::KCursor k_;
  int warp_;
  float q_unit_[Layout::rows];
  int int_s_[is_same<Operand, int8> ? Fragment<Layout>::size : 1];
};

/// Rows of V past a sequence's end may hold NaN, which a P of 0 would not cancel. Each warpgroup
/// that computes S clears them itself, so that no loader has to wait for its TMA copy to land.
template <class Traits>
ATTNJIT_INLINE void clear_v_rows(typename Storage<Traits>::VCursor& v, int first_row, int warp) {
  if (first_row >= Traits::block_keys) return;
  auto& slot = v.wait();
  // These are rows of K too, and a slower warp's Q K^T may still be reading them.
  if constexpr (Traits::values_in_keys) sync_warpgroup(warp);
  if constexpr (is_quantised<typename Traits::PvOperand>) {
    clear_transposed_rows(slot, first_row);
  } else {
    slot.clear_rows(first_row, thread_index() % warpgroup_threads, warpgroup_threads);
  }
  sync_warpgroup(warp);
}

/// Writes a tile's LSE and O, and calls finish() just before it needs O. Writing O under the next
/// tile's first product is no faster.
template <class Traits, int FirstColumn, class Layout, class Finish>
ATTNJIT_INLINE void write_tile(const ForwardParams& params, const Tile& tile,
                               const RowTotals<Layout::rows>& totals, Fragment<Layout>& o,
                               Finish finish) {
  const EpilogueOf<Traits, Layout> epilogue(params, tile, totals);
  epilogue.write_lse();
  if constexpr (FirstColumn == 0) raise_max_scores<Traits, Layout>(params, tile, totals);
  finish();
  epilogue.write_output(o, [&](int r, typename Traits::Out* row, bool exists) {
    Layout::store_row(o.values, r, row + FirstColumn, exists);
  });
  sync_warp();  // Every lane has read the tile, so its slot may go.
}

/// O += P V, for one block of keys and the instruction's columns from `FirstColumn` on.
template <class Traits, class Wgmma = typename Traits::PvWgmma, int FirstColumn = 0>
class PvProduct {
  using ScoreLayout = WgmmaLayout<Traits::block_keys>;
  static constexpr int steps = Traits::block_keys / wgmma_depth<typename Traits::PvOperand>;

 public:
  using Layout = WgmmaLayout<Wgmma::columns, FirstColumn>;

  u32 p[steps][4];

  ATTNJIT_INLINE PvProduct(const ForwardParams& params, Storage<Traits>& storage)
      : params_(params), v_(storage.v()) {}

  /// Rounds P into the registers that the product reads.
  ATTNJIT_INLINE void set_p(const Fragment<ScoreLayout>& unrounded) {
    ScoreLayout::template to_operand<typename Traits::PvOperand>(unrounded.values, p);
  }

  ATTNJIT_INLINE void clear_v_from(int row, int warp) { clear_v_rows<Traits>(v_, row, warp); }

  ATTNJIT_INLINE void start(Fragment<Layout>& o) {
    const auto& v = v_.wait();
    if constexpr (!Traits::converts_values) fence_gathered_rows<Traits>(params_);
    pin(o.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < steps; ++i) {
      Wgmma::add(o.values, p[i],
                 [&](int column) { return v.row_operand(i, FirstColumn + column); });
    }
    wgmma_commit();
  }

  ATTNJIT_INLINE void skip_v() {
    v_.wait();
    v_.pop();
  }

  ATTNJIT_INLINE void finish(Fragment<Layout>& o) {
    wgmma_wait<0>(o.values);
    v_.pop();
  }

  /// Writes the tile out. Its last P V may still be `Running`.
  template <bool Running>
  ATTNJIT_INLINE void write(const Tile& tile, const RowTotals<Layout::rows>& totals,
                            Fragment<Layout>& o) {
    write_tile<Traits, FirstColumn>(params_, tile, totals, o, [&] {
      if constexpr (Running) finish(o);
    });
  }

 private:
  const ForwardParams& params_;
  typename Storage<Traits>::VCursor v_;
};

}  // namespace attnjit::device::hopper
