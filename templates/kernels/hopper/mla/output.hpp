// The two warpgroups of the MLA loop that divide O's columns. They are idle half of the time, so
// they also refill each slot that they free.
#pragma once

#include "attention/epilogue.hpp"
#include "kernels/hopper/mla/loader.hpp"
#include "kernels/hopper/mla/narrow_products.hpp"
#include "kernels/hopper/mla/wide_products.hpp"

namespace attnjit::device::hopper::mla {

template <class Traits>
class Output {
  using Shared = Storage<Traits>;
  using Pv = Choose<is_narrow<Traits>, NarrowPv<Traits>, WidePv<Traits>>;
  using Layout = typename Pv::Layout;
  static constexpr int pv_steps = Traits::block_keys / 16;

 public:
  ATTNJIT_INLINE Output(const HopperForwardParams& params, Shared& storage, int warp)
      : params_(params.forward),
        tiles_(storage.tiles()),
        ring_(storage.ring()),
        factors_(storage.factors()),
        loader_(params, storage, warp),
        pv_(warp) {}

  ATTNJIT_INLINE void run() {
    wait_for_previous_kernel();
    if (!params_.has_sm_margin) let_next_kernel_start();
    ATTNJIT_NO_UNROLL
    for (int i = 0; i < Shared::stages; ++i) loader_.load_next();
    pass_q();
    ATTNJIT_NO_UNROLL
    for (; !uniform(tiles_.wait().is_end()); tiles_.pop()) attend(tiles_.front());
    wait_for_copies();
  }

 private:
  ATTNJIT_INLINE void attend(const Tile& tile) {
    Fragment<Layout> o;
    o.clear();
    ATTNJIT_NO_UNROLL
    for (int steps = uniform(tile.blocks.count); steps > 0; --steps) {
      add_pv(o);
      ring_.pop();
      loader_.load_next();
    }
    float factors[Layout::rows];
    take(factors);
    pass_q();  // That of the next tile, which has left its slot by now, or soon will.
    write(tile, o, factors);
    sync_warp();  // Every lane has read the tile, so its slot may go.
  }

  /// The scorer frees the slot of Q.
  ATTNJIT_INLINE void pass_q() {
    ring_.advance();
    loader_.widen_next();
    loader_.load_next();
  }

  /// O += P V. FP8 rows of the next block are widened meanwhile. Accesses to shared memory queue
  /// behind the wgmma that have started, so those start one by one, among that work.
  ATTNJIT_INLINE void add_pv(Fragment<Layout>& o) {
    const auto add_step = [&](int step) {
      if (step == 0) {
        rescale(o);
        ring_.wait();
      }
      pv_.add(o, ring_.front(), step);
    };
    if constexpr (Traits::scaled_rows && !is_narrow<Traits>) {
      loader_.template widen_next<pv_steps>(add_step);
    } else {
      loader_.widen_next();
      ATTNJIT_UNROLL
      for (int step = 0; step < pv_steps; ++step) add_step(step);
    }
    pv_.finish(o);
  }

  /// The loader leaves no registers for the addresses of two rows at once.
  ATTNJIT_INLINE void write(const Tile& tile, Fragment<Layout>& o,
                            const float (&factors)[Layout::rows]) const {
    OutputWriter<Traits, Layout>::scale(o, factors);
    pin(o.values);
    const int first_column = uniform(pv_.first_column());  // Or it is held throughout the loop.
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const Row row = lane_row<Layout>(params_, tile, r);
      if (!any_lane(row.exists())) continue;
      const auto store = [&](auto* first) {
        Layout::store_row(o.values, r, first + first_column, row.exists());
      };
      if (uniform(tile.split.parts) > 0) {
        store(Partials<Traits>::row(params_, tile.split, row));
      } else {
        store(row.address<typename Traits::Out>(params_.out));
      }
    }
  }

  ATTNJIT_INLINE void take(float (&factors)[Layout::rows]) {
    const auto& given = factors_.wait();
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r)
      factors[r] = given.of_row[Layout::first_row() + Layout::row(r)];
    sync_warp();
    factors_.pop();
  }

  ATTNJIT_INLINE void rescale(Fragment<Layout>& o) {
    float factors[Layout::rows];
    take(factors);
    bool needed = false;
    ATTNJIT_UNROLL
    for (const float factor : factors) needed |= factor != 1;
    if (any_lane(needed)) o.scale_rows(factors);
  }

  const ForwardParams& params_;
  typename Shared::TileCursor tiles_;
  typename Shared::SlotCursor ring_;
  typename Shared::FactorCursor factors_;
  Loader<Traits> loader_;
  Pv pv_;
};

}  // namespace attnjit::device::hopper::mla
