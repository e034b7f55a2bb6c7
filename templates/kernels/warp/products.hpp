// A warp's two matrix products.
#pragma once

#include "kernels/warp/storage.hpp"

namespace attnjit::device::warp {

/// Each product calls meanwhile(i, n) after the i-th of its n operands. This one does nothing.
struct Idle {
  ATTNJIT_INLINE void operator()(int /*done*/, int /*all*/) const {}
};

/// S = Q K^T, for the warp's rows and one block of keys. With `Traits::splits_terms`, it is the
/// warp's share of the sum.
template <class Traits, MatrixUnit Unit = typename Traits::QkUnit>
class QkProduct {
  using Layout = ScoreLayout<Traits>;
  using Queries = typename Storage<Traits>::Queries;
  using Operand = decltype(Unit::load_queries(typename Queries::View{}, 0, 0));
  static constexpr int steps = Storage<Traits>::terms / Unit::score_depth;
  /// A step in fp32 is long. Given several at once, the assembler mixes them and spills.
  static constexpr int unrolled_steps = is_same<typename Unit::Element, fp32> ? 1 : steps;
  static constexpr int sharers = Traits::splits_terms ? Traits::column_warps : 1;

 public:
  ATTNJIT_INLINE explicit QkProduct(Queries& queries) : queries_(queries) {}

  /// Loads Q into registers, after which its place in shared memory is free.
  template <class Source>
  ATTNJIT_INLINE void hold_q(Source& queries) {
    ATTNJIT_UNROLL
    for (int step = 0; step < steps; ++step) load_queries(queries, step, held_[step]);
  }

  template <class Meanwhile = Idle>
  ATTNJIT_INLINE Fragment<Layout> multiply(typename Storage<Traits>::Keys& k,
                                           Meanwhile meanwhile = {}) {
    constexpr int patches = Traits::block_keys / patch_size;
    Fragment<Layout> s;
    typename Unit::Sum sums[Fragment<Layout>::size] = {};
    const int first_step = Warps<Traits>::own() % sharers;
    ATTNJIT_UNROLL_BY(unrolled_steps)
    for (int step = first_step; step < steps; step += sharers) {
      auto& queries = held_[Traits::holds_queries ? step : 0];
      if constexpr (!Traits::holds_queries) load_queries(queries_, step, queries);
      ATTNJIT_UNROLL
      for (int key = 0; key < Traits::block_keys; key += patch_size) {
        const auto operand = Unit::load_keys(k.from(0, 0), key, step * Unit::score_depth);
        ATTNJIT_UNROLL
        for (int i = 0; i < Traits::row_patches; ++i)
          Unit::add_scores(sums + Layout::patch(i * patch_size, key), queries[i], operand);
        meanwhile(step * patches + key / patch_size, steps * patches);
      }
    }
    ATTNJIT_UNROLL
    for (int i = 0; i < s.size; ++i) {
      if (i % (Unit::Patch::rows * Unit::Patch::slots) == 0) Unit::pin(sums[i]);
      s.values[i] = static_cast<float>(sums[i]);
    }
    return s;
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

/// O += P V, for one block of keys and the warp's columns.
template <class Traits, MatrixUnit Unit = typename Traits::PvUnit, class Meanwhile = Idle>
ATTNJIT_INLINE void add_pv(const Fragment<ScoreLayout<Traits>>& p,
                           typename Storage<Traits>::Values& v, Fragment<OutputLayout<Traits>>& o,
                           Meanwhile meanwhile = {}) {
  constexpr int spans = Traits::tile_columns / (Unit::value_patches * patch_size);
  constexpr int span = Unit::value_patches * patch_size;
  ATTNJIT_UNROLL
  for (int key = 0; key < Traits::block_keys; key += Unit::value_depth) {
    if constexpr (is_same<typename Unit::Element, fp32>) {
      if (!Unit::starts_step(key)) continue;
    }
    decltype(Unit::to_p_operand(nullptr)) operands[Traits::row_patches];
    ATTNJIT_UNROLL
    for (int i = 0; i < Traits::row_patches; ++i)
      operands[i] = Unit::to_p_operand(p.values + ScoreLayout<Traits>::patch(i * patch_size, key));
    ATTNJIT_UNROLL
    for (int column = 0; column < Traits::tile_columns; column += span) {
      const auto operand = Unit::load_values(v.from(0, Warps<Traits>::first_column()), key, column);
      ATTNJIT_UNROLL
      for (int i = 0; i < Traits::row_patches; ++i) {
        Unit::add_values(o.values + OutputLayout<Traits>::patch(i * patch_size, column),
                         operands[i], operand);
      }
      meanwhile(key / Unit::value_depth * spans + column / span,
                Traits::block_keys / Unit::value_depth * spans);
    }
  }
}

}  // namespace attnjit::device::warp
