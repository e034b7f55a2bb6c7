// The main loop over one tile. V arrives during a block's Q K^T, and the next K during its softmax
// and P V. So each needs only one buffer in shared memory, and a block takes two barriers.
//
// Two buffers each with one barrier are no faster. Nor is a later second barrier, or letting a warp
// skip the blocks that it does not see.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/score_pipeline.hpp"
#include "kernels/chunk_epilogue.hpp"
#include "kernels/max_scores.hpp"
#include "kernels/warp/loose_copy.hpp"
#include "kernels/warp/products.hpp"

namespace attnjit::device::warp {

template <class Traits>
class Loop {
  using Shared = Storage<Traits>;
  using Scores = ScoreLayout<Traits>;
  using Output = OutputLayout<Traits>;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  static constexpr float p_gain = Traits::PvUnit::p_gain;
  /// A unit that multiplies P by a gain leaves it no room to grow under a stale row max. Long
  /// blocks in 8 bits lack the registers for one, and share the cost of the true max among many
  /// keys. In fp32 the rounding of a stale max's shift would show.
  static constexpr bool true_max =
      p_gain != 1 || Traits::precise ||
      (is_quantised<typename Traits::QkUnit::Element> && Traits::block_keys > 64);
  static constexpr int headroom = true_max ? 0 : 8;

 public:
  ATTNJIT_INLINE Loop(const ForwardParams& params, Shared& storage)
      : params_(params),
        storage_(storage),
        tile_(storage.tile),
        qk_(storage.rest.q),
        pipeline_(params),
        softmax_(params.score.scale_log2) {}

  ATTNJIT_INLINE void run() {
    BlockIterator<Traits, WarpLanes> blocks(params_, tile_);
    const int steps = Traits::one_block ? 1 : uniform(step_count<Traits>(tile_));
    Step next = blocks.next();
    KeyBand<Traits> band(params_, tile_, next.block);
    start_k(band, 0);
    if constexpr (Traits::one_block) v_copy_.start(v(0), band.v_rows(params_, tile_));
    load_q([&] {
      const int first_row = Warps<Traits>::first_row();
      pipeline_.enter(tile_, {first_row, first_row + Warps<Traits>::rows}, softmax_);
    });

    Fragment<Output> o{};
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      const Step step = next;
      const bool last = index + 1 == steps;
      // The rows' addresses are worked out before each barrier, under the products.
      const auto v_rows = band.v_rows(params_, tile_);
      k_copy_.finish(k(index));
      sync_cta();
      if constexpr (!Traits::values_in_keys && !Traits::spreads_copies && !Traits::one_block)
        v_copy_.start(v(index), v_rows);
      if (!last) {
        next = blocks.next();
        band = {params_, tile_, next.block};
      }
      if (Traits::values_in_keys && !last) start_k(band, index + 1);
      // Keeps the assembler from mixing the copies into the product, where registers are scarcest.
      if constexpr (Traits::QkUnit::copies_async && !Traits::spreads_copies) sync_warp();
      pipeline_.prepare_block(tile_, step.block);
      // S = Q K^T
      Fragment<Scores> s = qk_.multiply(k(index), spread(v_copy_, v(index), v_rows));

      if constexpr (!Traits::values_in_keys && !Traits::one_block) {
        const auto k_rows = band.k_rows(params_, tile_);
        if constexpr (Traits::splits_terms) storage_.shares.put(s);
        v_copy_.finish(v(index));
        sync_cta();
        if (!Traits::spreads_copies && !last) k_copy_.start(k(index + 1), k_rows);
        if constexpr (Traits::splits_terms) s = storage_.shares.sum();
      }
      // Beside a quantised K, the descale carries the sign of the scale.
      if (!is_quantised<Key> && params_.score.sign != 1) s.scale(params_.score.sign);
      pipeline_.modify_and_mask(tile_, step, s);
      softmax_.step(s, false, [&](const auto& factors) { rescale(o, factors); });  // S becomes P
      pipeline_.drop_out(tile_, step.block, s);
      // O += P V. The last step copies its own K again, which costs less than a branch here.
      add_pv<Traits>(s, v(index), o, spread(k_copy_, k(index + 1), band.k_rows(params_, tile_)));
    }
    if constexpr (Traits::spreads_copies) k_copy_.finish(k(steps));
    write(o);
  }

 private:
  ATTNJIT_INLINE auto& k(int index) const {
    if constexpr (Traits::values_in_keys) return index % 2 == 0 ? storage_.k : storage_.rest.v;
    return storage_.k;
  }

  ATTNJIT_INLINE auto& v(int index) const {
    if constexpr (Traits::values_in_keys) {
      return k(index);
    } else {
      return storage_.rest.v;
    }
  }

  ATTNJIT_INLINE void start_k(const KeyBand<Traits>& band, int index) {
    k_copy_.start(k(index), band.k_rows(params_, tile_));
  }

  /// Returns what a product calls between its operands, to start a copy part by part and early
  /// enough for it to arrive. A burst of cp.async would fill the queue that the operands' loads
  /// pass through.
  template <class Copy, class Tile, class Locate>
  ATTNJIT_INLINE static auto spread(Copy& copy, Tile& tile, Locate rows) {
    if constexpr (Traits::spreads_copies) {
      return [&copy, &tile, rows](int done, int all) {
        copy.start(tile, rows, done, ceil_div(all * (Traits::head_dim > 64 ? 3 : 1), 4));
      };
    } else {
      return Idle{};
    }
  }

  /// Calls meanwhile() while Q is on its way.
  template <class Work>
  ATTNJIT_INLINE void load_q(Work meanwhile) {
    using Element = typename Traits::Element;
    if constexpr (Traits::stages_queries) {
      constexpr int band = Traits::tile_rows / Warps<Traits>::count;
      RowCopy<Traits, Element, Traits::head_dim, typename Shared::Queries> copy;
      copy.start(storage_.rest.q, [&, tile = tile_](int own, int more) {
        const Row row(tile, params_.packing, Warps<Traits>::own() * band + own + more);
        return SourceRow{row.address<Element>(params_.q), row.is_query()};
      });
      meanwhile();
      copy.finish(storage_.rest.q);
      if constexpr (Traits::holds_queries) {
        sync_cta();
        qk_.hold_q(storage_.rest.q);
      }
    } else {
      const QueriesInPlace<Traits> queries{params_, tile_};
      qk_.hold_q(queries);
      meanwhile();
    }
  }

  /// Under the true row max each block has factors. In the shortest ones nearly all are 1, and
  /// would take a tenth of the instructions.
  ATTNJIT_INLINE static void rescale(Fragment<Output>& o, const float (&factors)[Output::rows]) {
    if constexpr (Traits::precise && Traits::block_keys == patch_size) {
      bool changes = false;
      ATTNJIT_UNROLL
      for (const float factor : factors) changes |= factor != 1;
      if (!Scores::any(changes)) return;
    }
    o.scale_rows(factors);
  }

  ATTNJIT_INLINE void write(Fragment<Output>& o) const {
    o.scale(1 / p_gain);
    const auto totals = softmax_.finish();
    raise_max_scores<Traits, Output>(params_, tile_, totals);
    const EpilogueOf<Traits, Output> epilogue(params_, tile_, totals);
    epilogue.write_lse();
    epilogue.write_output(o, [&](int r, typename Traits::Out* row, bool exists) {
      Output::store_row(o.values, r, row, exists);
    });
  }

  const ForwardParams& params_;
  Shared& storage_;
  const Tile& tile_;
  KvCopy<Traits, Key, Traits::head_dim, Traits::loose_head_dim, typename Shared::Keys> k_copy_;
  KvCopy<Traits, Value, Traits::v_head_dim, Traits::loose_v_head_dim, typename Shared::Values>
      v_copy_;
  QkProduct<Traits> qk_;
  ScorePipeline<Traits, Scores, WarpLanes> pipeline_;
  Softmax<Scores, headroom, typename Traits::PvUnit::Element> softmax_;
};

}  // namespace attnjit::device::warp
