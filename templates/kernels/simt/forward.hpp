// Forward attention in plain fp32 arithmetic: any dtype, strides, alignment and head dim, on any
// GPU. A block computes a tile of queries, one slice of the output's columns at a time.
#pragma once

#include "arch/row_lanes.hpp"
#include "arch/warp_lanes.hpp"
#include "attention/dump.hpp"
#include "attention/epilogue.hpp"
#include "attention/kv_source.hpp"
#include "attention/schedule/ragged.hpp"
#include "attention/score.hpp"
#include "attention/tile_mask.hpp"

namespace attnjit::device::simt {

using Params = ForwardParams;

inline constexpr int row_lanes = 16;

/// Sixteen lanes share four rows and take their columns in turn.
template <int Columns>
struct Layout : RowLanes<row_lanes> {
  static_assert(Columns % row_lanes == 0);
  static constexpr int rows = 4;
  static constexpr int slots = Columns / row_lanes;

  ATTNJIT_INLINE static constexpr int index(int r, int j) { return r * slots + j; }
  ATTNJIT_INLINE static constexpr int row(int r) { return r; }
  ATTNJIT_INLINE static constexpr int column(int j) { return j * row_lanes; }
  ATTNJIT_INLINE static int first_row() { return thread_index() / row_lanes * rows; }
  ATTNJIT_INLINE static int first_column() { return thread_index() % row_lanes; }
};

/// A matrix in shared memory. The spare column spreads each column over the banks.
template <int Rows, int Columns>
using Staged = float[Rows][Columns + 1];

template <class Traits>
class Kernel {
  using Element = typename Traits::Element;
  using Key = typename Traits::Key;
  using Value = typename Traits::Value;
  using Out = typename Traits::Out;
  using ScoreLayout = Layout<Traits::block_keys>;
  using OutputLayout = Layout<Traits::tile_columns>;
  static constexpr int rows = ScoreLayout::rows;
  static constexpr int depth = 32;  ///< Terms of a product that are staged at a time.
  static_assert(Traits::tile_rows == Traits::threads / row_lanes * rows);

  struct Storage {
    Staged<Traits::tile_rows, depth> q;
    Staged<Traits::block_keys, depth> k;
    Staged<Traits::tile_rows, Traits::block_keys> weights;
    Staged<depth, Traits::tile_columns> v;
    Origin keys[Traits::block_keys];
  };
  static_assert(sizeof(Storage) <= Traits::shared_bytes);

 public:
  ATTNJIT_INLINE Kernel(const Params& params, const Tile& tile, int first_column)
      : params_(params),
        tile_(tile),
        first_column_(first_column),
        descale_(params),
        function_(params),
        mask_(params) {}

  ATTNJIT_INLINE void run() {
    descale_.enter(tile_, [](int) { return 1.F; });
    function_.enter(tile_);
    mask_.enter(tile_);
    Softmax<ScoreLayout, false> softmax(params_.score.to_log2);
    descale_.share_with(softmax);
    Fragment<OutputLayout> output{};
    BlockWalk<Traits, WarpLanes> walk(params_, tile_);
    for (int steps = walk.count(); steps > 0; --steps) {
      Fragment<ScoreLayout> scores = masked_scores(walk.next());
      output.scale_rows(softmax.weigh(scores).factor);
      add_values(scores, output);
    }
    const Epilogue<Traits, OutputLayout> epilogue(params_, tile_, softmax.finish());
    write(epilogue, output);
    if (Traits::dump && first_column_ == 0) dump(epilogue.totals());
  }

 private:
  ATTNJIT_INLINE Fragment<ScoreLayout> masked_scores(Step step) {
    locate_keys(step.block * Traits::block_keys);
    Fragment<ScoreLayout> scores = score_block();
    descale_.fetch(tile_, step.block);
    descale_.apply(scores);
    function_.apply(tile_, step.block, scores,
                    [](typename Traits::Bias bias) { return widen(bias); });
    mask_.apply_edges(tile_, step.block, scores);
    mask_.apply_cells(tile_, step, scores);
    return scores;
  }

  /// Scores every block again, hidden ones too, now that the totals are known.
  ATTNJIT_INLINE void dump(const RowTotals<rows>& totals) {
    for (int block = 0; block * Traits::block_keys < params_.dump.keys; ++block) {
      Fragment<ScoreLayout> scores = masked_scores({block, Step::hidden});
      dump_block<Traits>(params_, tile_, block, scores, totals);
    }
  }

  ATTNJIT_INLINE void locate_keys(int first_key) {
    const KvSource<Traits> source(params_, tile_.sequence);
    if (thread_index() < Traits::block_keys) {
      const int key = first_key + thread_index();
      storage_.keys[thread_index()] =
          key < tile_.sequence.kv_len ? source.locate(key, 1) : Origin{source.nowhere, 0};
    }
    sync_block();
  }

  /// A key's row of K or V; null if it is not to be read.
  template <class Stored>
  ATTNJIT_INLINE const Stored* kv_row(const TensorRef& tensor, int key) const {
    const Origin place = storage_.keys[key];
    return place.batch == KvSource<Traits>::nowhere
               ? nullptr
               : tensor.row<Stored>(place.batch, place.row, tile_.kv_head);
  }

  /// Copies some columns of the rows that source(row) points to, and pads them with zeros.
  template <int Rows, int PaddedColumns, class Source>
  ATTNJIT_INLINE static void stage(float (&staged)[Rows][PaddedColumns], const TensorRef& tensor,
                                   Interval columns, Source source, float factor = 1) {
    constexpr int width = PaddedColumns - 1;
    for (int i = thread_index(); i < Rows * width; i += Traits::threads) {
      const auto* row = source(i / width);
      const int column = columns.begin + i % width;
      const bool present = row != nullptr && column < columns.end;
      staged[i / width][i % width] =
          present ? factor * widen(row[column * tensor.column_stride]) : 0;
    }
  }

  /// result += left * right over the staged terms, given as left(row, term), right(term, column).
  template <class L, class Left, class Right>
  ATTNJIT_INLINE static void multiply(Fragment<L>& result, Left left, Right right) {
    sync_block();
    for (int term = 0; term < depth; ++term) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        const float a = left(L::first_row() + L::row(r), term);
        result.for_row(r, [&](float& sum, int j) {
          sum = fma(a, right(term, L::first_column() + L::column(j)), sum);
        });
      }
    }
    sync_block();
  }

  ATTNJIT_INLINE Fragment<ScoreLayout> score_block() {
    Fragment<ScoreLayout> scores{};
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < Traits::head_dim; first += depth) {
      const Interval columns{first, Traits::head_dim};
      const auto query_row = [&](int index) {
        const Row row(tile_, params_.packing, index);
        return row.is_query() ? row.address<Element>(params_.q) : nullptr;
      };
      stage(storage_.q, params_.q, columns, query_row, is_quantised<Key> ? 1 : params_.score.sign);
      stage(storage_.k, params_.k, columns, [&](int key) { return kv_row<Key>(params_.k, key); });
      multiply(
          scores, [&](int query, int term) { return storage_.q[query][term]; },
          [&](int term, int key) { return storage_.k[key][term]; });
    }
    return scores;
  }

  ATTNJIT_INLINE void add_values(Fragment<ScoreLayout>& weights, Fragment<OutputLayout>& output) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      float* row = storage_.weights[ScoreLayout::first_row() + r] + ScoreLayout::first_column();
      weights.for_row(r, [&](float weight, int j) { row[ScoreLayout::column(j)] = weight; });
    }
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < Traits::block_keys; first += depth) {
      stage(storage_.v, params_.v, {first_column_, Traits::v_head_dim},
            [&](int key) { return kv_row<Value>(params_.v, first + key); });
      multiply(
          output, [&](int query, int term) { return storage_.weights[query][first + term]; },
          [&](int term, int column) { return storage_.v[term][column]; });
    }
  }

  ATTNJIT_INLINE void write(const Epilogue<Traits, OutputLayout>& epilogue,
                            Fragment<OutputLayout>& output) const {
    if (first_column_ == 0) epilogue.write_lse();
    epilogue.write_output(output, [&](int r, Out* row, bool exists) {
      output.for_row(r, [&](float value, int j) {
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
  ScoreDescale<Traits, ScoreLayout, WarpLanes> descale_;
  ScoreFunction<Traits, ScoreLayout> function_;
  TileMask<Traits, ScoreLayout> mask_;
  Storage& storage_ = shared_memory<Storage>();
};

template <class Traits>
ATTNJIT_INLINE void forward(const Params& params) {
  RaggedSchedule<Traits, WarpLanes> schedule(params);
  for (int number = block_index();; number += block_count()) {
    const Tile tile = schedule.tile(number);
    if (tile.is_end()) return;
    ATTNJIT_NO_UNROLL
    for (int column = 0; column < Traits::v_head_dim; column += Traits::tile_columns) {
      Kernel<Traits>(params, tile, column).run();
    }
  }
}

}  // namespace attnjit::device::simt
