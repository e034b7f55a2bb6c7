// Takes dS back through a score_mod whose inputs have gradients. Each statement such as
// `table.derivative(i) += x` in the mod's derivative gives an element and a factor for each score.
// The derivative runs once for each statement, and the compiler drops what only the others need.
#pragma once

#include "abi/backward.hpp"
#include "attention/element_mask.hpp"
#include "kernels/backward/element_sums.hpp"

namespace attnjit::device {

template <class Traits, FragmentLayout Layout>
class ModGradient {
  using Derivative = typename Traits::ScoreDerivative;

 public:
  /// `scores` are those that the mod was given.
  ATTNJIT_INLINE ModGradient(const BackwardParams& params, const Tile& tile, int block,
                             const Fragment<Layout>& scores)
      : params_(params), tile_(tile), first_key_(block * Traits::block_keys), scores_(scores) {}

  template <int Statement = 0>
  ATTNJIT_INLINE void add_to_inputs(const Fragment<Layout>& d_s) const {
    if constexpr (Statement < Derivative::statements) {
      constexpr int input = Derivative::input_of[Statement];
      if (float* sums = params_.d_mod_inputs[input].data) add_by_best_line<Statement>(d_s, sums);
      add_to_inputs<Statement + 1>(d_s);
    }
  }

  ATTNJIT_INLINE void back_to_scores(Fragment<Layout>& d_s) const {
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      d_s.for_row(r, [&](float& gradient, int j) {
        gradient = times(gradient, at_slot([](int, u32, float) {}, r, j));
      });
    }
  }

 private:
  /// At a hidden score the derivative may be anything.
  ATTNJIT_INLINE static float times(float gradient, float slope) {
    return gradient * (gradient == 0 ? 0 : slope);
  }

  /// Tries the tile's corners, and the first one's neighbours lest a period fit the tile. Where an
  /// index does not name the query or the key, the compiler knows the outcome.
  template <int Statement>
  ATTNJIT_INLINE void add_by_best_line(const Fragment<Layout>& d_s, float* sums) const {
    const auto element_at = [&](int row, int column) {
      u32 found = ~0U;
      const auto note = [&](int statement, u32 element, float) {
        if (statement == Statement) found = element;
      };
      at(note, 0, row, column);
      return found;
    };
    const int bottom = min(Traits::tile_rows, tile_.sequence.q_len - tile_.first_query) - 1;
    const int right = min(Traits::block_keys, tile_.sequence.kv_len - first_key_) - 1;
    const u32 corners[2][2]{{element_at(0, 0), element_at(0, right)},
                            {element_at(bottom, 0), element_at(bottom, right)}};
    const bool by_query = corners[0][0] == corners[0][1] && corners[1][0] == corners[1][1] &&
                          corners[0][0] == element_at(0, 1);
    const bool by_key = corners[0][0] == corners[1][0] && corners[0][1] == corners[1][1] &&
                        corners[0][0] == element_at(1, 0);
    constexpr bool has_fewer_rows = Layout::rows < Layout::slots;
    if (by_query && (has_fewer_rows || !by_key)) {
      add<Statement, Line::of_query>(d_s, sums);
    } else if (by_key) {
      add<Statement, Line::of_key>(d_s, sums);
    } else {
      add<Statement, Line::diagonal>(d_s, sums);
    }
  }

  template <int Statement, Line Kind>
  ATTNJIT_INLINE void add(const Fragment<Layout>& d_s, float* tensor) const {
    constexpr LineOrder<Layout, Kind> order;
    ElementSums<Layout, Kind> sums(tensor);
    ATTNJIT_UNROLL
    for (int i = 0; i < order.size; ++i) {
      const auto slot = order.slots[i];
      const auto note = [&](int statement, u32 element, float slope) {
        if (statement == Statement) sums.add(element, times(d_s(slot.r, slot.j), slope));
      };
      at_slot(note, slot.r, slot.j);
      if (order.ends_line(i)) sums.end_line();
    }
    sums.finish();
  }

  ATTNJIT_INLINE float at_slot(auto note, int r, int j) const {
    return at(note, scores_(r, j), Layout::first_row() + Layout::row(r),
              Layout::first_column() + Layout::column(j));
  }

  /// Calls note(statement, element, slope) for each statement that the derivative reaches. Rows
  /// past the last query keep their own numbers, so that the compiler sees which distances are
  /// equal.
  ATTNJIT_INLINE float at(auto note, float score, int row, int column) const {
    const ForwardParams& forward = params_.forward;
    int query = tile_.first_query + row;
    if constexpr (Traits::tree) query = max(min(query, tile_.sequence.q_len - 1), 0);
    return Derivative::modify(note, score,
                              mod_row<Traits>(forward, tile_.sequence, query, tile_.heads.begin),
                              first_key_ + column, forward.mod_inputs);
  }

  const BackwardParams& params_;
  const Tile& tile_;
  int first_key_;
  const Fragment<Layout>& scores_;
};

}  // namespace attnjit::device
