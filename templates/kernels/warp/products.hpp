// A warp's two matrix products.
#pragma once

#include "kernels/warp/storage.hpp"

namespace attnjit::device::warp {

/// scores = Q K^T, for the warp's queries and one block of keys.
template <class Traits, MatrixUnit Unit = typename Traits::ScoreUnit>
class ScoreProduct {
  using Layout = ScoreLayout<Traits>;
  using Queries = typename Storage<Traits>::Queries;
  using Operand = decltype(Unit::load_queries(typename Queries::View{}, 0, 0));
  static constexpr int steps = Storage<Traits>::terms / Unit::score_depth;

 public:
  ATTNJIT_INLINE explicit ScoreProduct(Queries& queries) : queries_(queries) {}

  /// After this, Q's place in shared memory is free.
  template <class Source>
  ATTNJIT_INLINE void hold_queries(Source& queries) {
    ATTNJIT_UNROLL
    for (int step = 0; step < steps; ++step) load_queries(queries, step, held_[step]);
  }

  ATTNJIT_INLINE Fragment<Layout> multiply(typename Storage<Traits>::Keys& keys) {
    Fragment<Layout> scores;
    typename Unit::Sum sums[Fragment<Layout>::size] = {};
    ATTNJIT_UNROLL
    for (int step = 0; step < steps; ++step) {
      auto& queries = held_[Traits::holds_queries ? step : 0];
      if constexpr (!Traits::holds_queries) load_queries(queries_, step, queries);
      ATTNJIT_UNROLL
      for (int key = 0; key < Traits::block_keys; key += patch_size) {
        const auto operand = Unit::load_keys(keys.from(0, 0), key, step * Unit::score_depth);
        ATTNJIT_UNROLL
        for (int i = 0; i < Traits::row_patches; ++i)
          Unit::add_scores(sums + Layout::patch(i * patch_size, key), queries[i], operand);
      }
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < scores.size; ++i) {
      if (i % (Unit::Patch::rows * Unit::Patch::slots) == 0) Unit::pin(sums[i]);
      scores.values[i] = static_cast<float>(sums[i]);
    }
    return scores;
  }

 private:
  template <class Source>
  ATTNJIT_INLINE static void load_queries(Source& queries, int step,
                                          Operand (&operands)[Traits::row_patches]) {
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::row_patches; ++i) {
      operands[i] = Unit::load_queries(queries.from(Warps<Traits>::first_row(), 0), i * patch_size,
                                       step * Unit::score_depth);
    }
  }

  Queries& queries_;
  Operand held_[Traits::holds_queries ? steps : 1][Traits::row_patches];
};

/// output += weights V, for one block of keys and the warp's columns.
template <class Traits, MatrixUnit Unit = typename Traits::OutputUnit>
ATTNJIT_INLINE void add_values(const Fragment<ScoreLayout<Traits>>& weights,
                               typename Storage<Traits>::Values& values,
                               Fragment<OutputLayout<Traits>>& output) {
  constexpr int span = Unit::value_patches * patch_size;
  ATTNJIT_UNROLL
  for (int key = 0; key < Traits::block_keys; key += Unit::value_depth) {
    decltype(Unit::to_weights(nullptr)) operands[Traits::row_patches];
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::row_patches; ++i)
      operands[i] =
          Unit::to_weights(weights.values + ScoreLayout<Traits>::patch(i * patch_size, key));
    ATTNJIT_UNROLL
    for (int column = 0; column < Traits::tile_columns; column += span) {
      const auto operand =
          Unit::load_values(values.from(0, Warps<Traits>::first_column()), key, column);
      ATTNJIT_UNROLL
      for (int i = 0; i < Traits::row_patches; ++i) {
        Unit::add_values(output.values + OutputLayout<Traits>::patch(i * patch_size, column),
                         operands[i], operand);
      }
    }
  }
}

}  // namespace attnjit::device::warp
