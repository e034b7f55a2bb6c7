// A consumer warpgroup's two matrix products, with the registers and ring slots that they use.
#pragma once

#include "arch/sm90_wgmma.hpp"
#include "attention/epilogue.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// Named barriers, one of each kind for every warpgroup.
inline constexpr int first_turn_barrier = 1;
inline constexpr int first_warpgroup_barrier = 5;

/// scores = Q K^T, for the warpgroup's 64 queries and one block of keys.
template <class Traits>
class ScoreProduct {
  using Element = typename Traits::Element;
  using Instruction = typename Traits::ScoreInstruction;
  static constexpr int steps = (Traits::head_dim + wgmma_depth - 1) / wgmma_depth;

 public:
  using Layout = WgmmaLayout<Traits::block_keys>;

  ATTNJIT_INLINE ScoreProduct(Storage<Traits>& storage, int warp)
      : storage_(storage), q_(storage.q()), k_(storage.k()), warp_(warp) {}

  ATTNJIT_INLINE void take_queries(float sign) {
    auto& q = q_.wait();
    if (sign != 1) {
      const u32 signs = pack<Element>(sign, sign);
      q.transform_rows(warp_ * Layout::warp_rows,
                       [&](u32 pair) { return multiply_pairs<Element>(pair, signs); });
      sync_named<warpgroup_threads>(first_warpgroup_barrier + warp_ / warpgroup_warps);
    }
  }

  ATTNJIT_INLINE void wait_for_keys() { k_.wait(); }

  /// Under a block mask, of the keys that were waited for.
  ATTNJIT_INLINE Step step() const { return storage_.k_steps[k_.stage()]; }

  ATTNJIT_INLINE void start(Fragment<Layout>& scores) {
    wgmma_begin();
    Instruction::assign(scores.values, queries(0), k_.front().column_operand(0));
    ATTNJIT_UNROLL
    for (int i = 1; i < steps; ++i) {
      Instruction::add(scores.values, queries(i), k_.front().column_operand(i));
    }
    wgmma_commit();
  }

  template <int Later>
  ATTNJIT_INLINE void finish(Fragment<Layout>& scores, bool last_of_tile) {
    wgmma_wait<Later>(scores.values);
    k_.pop();
    if (last_of_tile) q_.pop();
  }

 private:
  ATTNJIT_INLINE u64 queries(int step) {
    return q_.front().column_operand(step, warp_ / warpgroup_warps * wgmma_rows);
  }

  Storage<Traits>& storage_;
  typename Storage<Traits>::QCursor q_;
  typename Storage<Traits>::KCursor k_;
  int warp_;
};

/// output += weights V, for one block of keys and the instruction's columns from `FirstColumn` on.
template <class Traits, class Instruction = typename Traits::OutputInstruction, int FirstColumn = 0>
class OutputProduct {
  using ScoreLayout = WgmmaLayout<Traits::block_keys>;
  static constexpr int steps = Traits::block_keys / wgmma_depth;

 public:
  using Layout = WgmmaLayout<Instruction::columns, FirstColumn>;

  u32 weights[steps][4];

  ATTNJIT_INLINE explicit OutputProduct(Storage<Traits>& storage) : v_(storage.v()) {}

  ATTNJIT_INLINE void take_weights(const Fragment<ScoreLayout>& scores) {
    ScoreLayout::template to_operand<typename Traits::Element>(scores.values, weights);
  }

  /// Rows past a sequence's end may hold NaN, which a weight of 0 would not cancel. Each warpgroup
  /// that scores clears them itself, so that no loader has to wait for a copy to land.
  ATTNJIT_INLINE void clear_values_from(int row, int warpgroup) {
    if (row >= Traits::block_keys) return;
    v_.wait().clear_rows(row, thread_index() % warpgroup_threads, warpgroup_threads);
    sync_named<warpgroup_threads>(first_warpgroup_barrier + warpgroup);
  }

  ATTNJIT_INLINE void start(Fragment<Layout>& output) {
    const auto& v = v_.wait();
    pin(output.values);
    wgmma_begin();
    ATTNJIT_UNROLL
    for (int i = 0; i < steps; ++i) {
      Instruction::add(output.values, weights[i], v.row_operand(i, FirstColumn));
    }
    wgmma_commit();
  }

  ATTNJIT_INLINE void finish(Fragment<Layout>& output) {
    wgmma_wait<0>(output.values);
    v_.pop();
  }

  /// Writes the tile out. Its last product may still be `Running`.
  template <bool Running>
  ATTNJIT_INLINE void write(const ForwardParams& params, const Tile& tile,
                            const RowTotals<Layout::rows>& totals, Fragment<Layout>& output) {
    const Epilogue<Traits, Layout> epilogue(params, tile, totals);
    epilogue.write_lse();
    if constexpr (Running) finish(output);
    epilogue.write_output(output, [&](int r, typename Traits::Element* row, bool exists) {
      Layout::store_row(output.values, r, row + FirstColumn, exists);
    });
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

 private:
  typename Storage<Traits>::VCursor v_;
};

/// Has the warpgroups start their products in turn, so that one's softmax runs under another's
/// products. Without `take_turns` they run free.
template <class Traits>
class Turns {
  static constexpr int threads = 2 * warpgroup_threads;

 public:
  ATTNJIT_INLINE explicit Turns(int warpgroup) : warpgroup_(warpgroup) {
    if (warpgroup == Traits::warpgroups - 1) pass();
  }

  ATTNJIT_INLINE void wait() const {
    if constexpr (Traits::take_turns) sync_named<threads>(first_turn_barrier + warpgroup_);
  }

  ATTNJIT_INLINE void pass() const {
    const int next = warpgroup_ + 1 == Traits::warpgroups ? 0 : warpgroup_ + 1;
    if constexpr (Traits::take_turns) arrive_named<threads>(first_turn_barrier + next);
  }

 private:
  int warpgroup_;
};

}  // namespace attnjit::device::hopper
