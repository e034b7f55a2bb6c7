// Forward attention in plain fp32 arithmetic: any dtype, strides, alignment and head dim, on any
// GPU. A CTA computes a tile, one slice of O's columns at a time.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/epilogue.hpp"
#include "attention/kv_source.hpp"
#include "attention/schedule/ragged.hpp"
#include "attention/score_pipeline.hpp"
#include "kernels/max_scores.hpp"
#include "kernels/simt/dump.hpp"
#include "kernels/simt/products.hpp"
#include "kernels/tracer.hpp"
#include "kernels/traits.hpp"

namespace attnjit::device::simt {

using Params = ForwardParams;

template <class Traits>
class Loop {
  using Element = typename Traits::Element;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  using Out = typename Traits::Out;
  using ScoreLayout = Layout<Traits::block_keys>;
  using OutputLayout = Layout<Traits::tile_columns>;
  static constexpr int rows = ScoreLayout::rows;

  struct Storage {
    Products<Traits> products;
    Origin keys[Traits::block_keys];
  };
  static_assert(sizeof(Storage) <= Traits::shared_bytes);

 public:
  ATTNJIT_INLINE Loop(const Params& params, const Tile& tile, int first_column)
      : params_(params), tile_(tile), first_column_(first_column), pipeline_(params) {}

  ATTNJIT_INLINE void run() {
    Softmax<ScoreLayout> softmax(params_.score.scale_log2);
    pipeline_.enter(tile_, {0, Traits::tile_rows}, softmax);
    Fragment<OutputLayout> o{};
    BlockIterator<Traits, WarpLanes> blocks(params_, tile_);
    for (int steps = blocks.count(); steps > 0; --steps) {
      const Step step = blocks.next();
      Fragment<ScoreLayout> s = masked_s(step);  // S = Q K^T
      o.scale_rows(softmax.step(s).factor);      // S becomes P
      pipeline_.drop_out(tile_, step.block, s);
      // O += P V
      const int first_key = step.block * Traits::block_keys;
      const TensorRef& v = source().v(first_key);
      storage_.products.add_weighted_rows(
          s, v, [&](int key) { return kv_row<Value>(v, source().v_scales(first_key), key); },
          {first_column_, Traits::v_head_dim}, o);
    }
    const auto totals = softmax.finish();
    raise_max_scores<Traits, OutputLayout>(params_, tile_, totals);
    const Epilogue<Traits, OutputLayout> epilogue(params_, tile_, totals);
    write(epilogue, o);
    if (Traits::dump && first_column_ == 0) dump(epilogue.totals());
  }

 private:
  ATTNJIT_INLINE KvSource<Traits> source() const { return {params_, tile_.sequence}; }

  ATTNJIT_INLINE Fragment<ScoreLayout> masked_s(Step step) {
    locate_keys(step.block * Traits::block_keys);
    Fragment<ScoreLayout> s = multiply_qk(step.block * Traits::block_keys);
    pipeline_.prepare_block(tile_, step.block);
    pipeline_.modify_and_mask(tile_, step, s);
    return s;
  }

  /// Computes S again for every block, hidden ones too, now that the softmax sums are known.
  ATTNJIT_INLINE void dump(const RowTotals<rows>& totals) {
    for (int block = 0; block * Traits::block_keys < params_.dump.keys; ++block) {
      Fragment<ScoreLayout> s = masked_s({block, Step::hidden});
      dump_block<Traits>(params_, tile_, block, s, totals);
    }
  }

  ATTNJIT_INLINE void locate_keys(int first_key) {
    if (thread_index() < Traits::block_keys) {
      const int key = first_key + thread_index();
      storage_.keys[thread_index()] = key < tile_.sequence.kv_len
                                          ? source().locate(key, 1)
                                          : Origin{KvSource<Traits>::nowhere, 0};
    }
    sync_cta();
  }

  /// A key's row of K or V; null if it is not to be read.
  template <class Stored>
  ATTNJIT_INLINE auto kv_row(const TensorRef& tensor, const TensorRef& scales, int key) const {
    if constexpr (Traits::scaled_rows) {
      return ScaledRow<Traits>{row_of<u8>(tensor, key), row_of<u8>(scales, key)};
    } else {
      return row_of<Stored>(tensor, key);
    }
  }

  template <class Stored>
  ATTNJIT_INLINE const Stored* row_of(const TensorRef& tensor, int key) const {
    const Origin place = storage_.keys[key];
    return place.batch == KvSource<Traits>::nowhere
               ? nullptr
               : tensor.row<Stored>(place.batch, place.row, tile_.kv_head);
  }

  ATTNJIT_INLINE Fragment<ScoreLayout> multiply_qk(int first_key) {
    const TensorRef& k = source().k(first_key);
    const auto query_row = [&](int index) {
      const Row row(tile_, params_.packing, index);
      return row.is_query() ? row.address<Element>(params_.q) : nullptr;
    };
    return storage_.products.multiply_rows(
        params_.q, query_row, k,
        [&](int key) { return kv_row<Key>(k, source().k_scales(first_key), key); },
        Traits::head_dim, is_quantised<Key> ? 1 : params_.score.sign);
  }

  ATTNJIT_INLINE void write(const Epilogue<Traits, OutputLayout>& epilogue,
                            Fragment<OutputLayout>& o) const {
    if (first_column_ == 0) epilogue.write_lse();
    epilogue.write_output(o, [&](int r, Out* row, bool exists) {
      o.for_row(r, [&](float value, int j) {
        const int column = first_column_ + OutputLayout::first_column() + OutputLayout::column(j);
        if (exists && column < Traits::v_head_dim) {
          row[column * params_.out.column_stride] = narrow<Out>(value);
        }
      });
    });
  }

  const Params& params_;
  const Tile& tile_;
  int first_column_;
  ScorePipeline<Traits, ScoreLayout, WarpLanes> pipeline_;
  Storage& storage_ = shared_memory<Storage>();
};

template <KernelTraits Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  RaggedSchedule<Traits, WarpLanes> schedule(params);
  Tracer<Traits> tracer(params);
  for (int number = cta_index();; number += cta_count()) {
    const Tile tile = schedule.tile(number);
    if (tile.is_end()) return;
    tracer.start(tile);
    ATTNJIT_NO_UNROLL
    for (int column = 0; column < Traits::v_head_dim; column += Traits::tile_columns) {
      Loop<Traits>(params, tile, column).run();
    }
    tracer.stop();
  }
}

}  // namespace attnjit::device::simt
