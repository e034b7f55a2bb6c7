// Finishes one chunk of a batch-invariant tile. It does in the main kernel, step for step, what the
// merge kernel does for chunks that several CTAs took.
#pragma once

#include "arch/gpu.hpp"
#include "attention/epilogue.hpp"
#include "attention/schedule/chunks.hpp"

namespace attnjit::device {

/// The registers have no room for subtotals, so they wait in the workspace, and so in the L2 cache.
/// A thread reads only what it wrote itself.
template <class Traits, RowLayout Layout>
class ChunkEpilogue : Epilogue<Traits, Layout> {
  using Base = Epilogue<Traits, Layout>;
  using Base::params_;
  static constexpr int rows = Layout::rows;
  static constexpr int value_quads = Fragment<Layout>::size / 4;
  static constexpr i64 quad_stride = warp_lanes;
  static constexpr i64 level_quads = Traits::subtotal_floats / 4 * quad_stride;
  static constexpr int stretch_quads = value_quads <= 16 ? 16 : 8;
  static_assert(Fragment<Layout>::size % 4 == 0 &&
                4 * value_quads + round_up(2 * rows, 4) <= Traits::subtotal_floats);

  using Quad = Floats<4>;

 public:
  using Base::Base;

  /// The LSE is known only after the last chunk, so write_output() writes it.
  ATTNJIT_INLINE void write_lse() const {}

  template <class Store>
  ATTNJIT_INLINE void write_output(Fragment<Layout>& o, Store store) const {
    Denominator denominators[rows];
    bool exists = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      denominators[r] = this->denominator(r);
      exists |= this->exists_[r];
    }
    if (!any_lane(exists)) return;
    this->scale(o, this->totals().inverse_sum);

    const Subtotals subtotals = this->tile_.split.subtotals;
    Quad* room = own_room();
    add_subtotals(room, subtotals.added, o, denominators);
    if (subtotals.kept_at < merge_levels)
      return keep(room + subtotals.kept_at * level_quads, o, denominators);
    if (!this->is_partial()) finish(o, denominators);
    this->write_denominators([&](int r) { return denominators[r]; });
    this->write_rows(o, store);
  }

 private:
  /// This lane's first quad. The lanes' quads alternate, so that a warp moves whole cache lines.
  /// The shuffle keeps the compiler from holding every quad's address through the main loop.
  ATTNJIT_INLINE Quad* own_room() const {
    const int warp = uniform((cta_index() * Traits::output_threads + thread_index()) / warp_lanes);
    return reinterpret_cast<Quad*>(params_.schedule.subtotals) +
           (warp * (merge_levels * level_quads) + lane_index());
  }

  ATTNJIT_INLINE static Denominator& denominator_in(Quad* quads, int r) {
    return reinterpret_cast<Denominator*>(quads + (value_quads + r / 2) * quad_stride)[r % 2];
  }

  ATTNJIT_INLINE static void keep(Quad* quads, const Fragment<Layout>& o,
                                  const Denominator (&denominators)[rows]) {
    ATTNJIT_UNROLL
    for (int i = 0; i < value_quads; ++i) {
      const float* x = o.values + 4 * i;
      quads[i * quad_stride] = {{x[0], x[1], x[2], x[3]}};
    }
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) denominator_in(quads, r) = denominators[r];
  }

  /// O goes in stretches, whose loads the registers can hold all at once. Each stretch works its
  /// weights out anew, which spares them more.
  ATTNJIT_INLINE static void add_subtotals(Quad* room, int levels, Fragment<Layout>& o,
                                           Denominator (&denominators)[rows]) {
    Denominator sums[rows];
    ATTNJIT_UNROLL
    for (int first = 0; first < value_quads; first += stretch_quads) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) sums[r] = denominators[r];
      ATTNJIT_UNROLL
      for (int level = 0; level < merge_levels; ++level) {
        if ((levels >> level & 1) != 0) add_stretch(room + level * level_quads, first, sums, o);
      }
    }
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) denominators[r] = sums[r];
  }

  ATTNJIT_INLINE static void add_stretch(Quad* quads, int first, Denominator (&sums)[rows],
                                         Fragment<Layout>& o) {
    Quad kept[stretch_quads];
    ATTNJIT_UNROLL
    for (int i = 0; i < min(stretch_quads, value_quads - first); ++i)
      kept[i] = quads[(first + i) * quad_stride];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      Denominator merged = denominator_in(quads, r);
      const Denominator::Weights weights = merged.add(sums[r]);
      sums[r] = merged;
      o.for_row(r, [&](float& x, int j) {
        const int at = Layout::index(r, j) - 4 * first;
        if (at >= 0 && at < 4 * stretch_quads)
          x = fma(kept[at / 4].at[at % 4], weights.own, x * weights.other);
      });
    }
  }

  /// Adds the sinks, and divides O.
  ATTNJIT_INLINE void finish(Fragment<Layout>& o, Denominator (&denominators)[rows]) const {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Row row = lane_row<Layout>(params_, this->tile_, r);
      float weight = 1;
      if (Traits::sinks && row.is_query())
        weight = denominators[r].add({sink_of(params_.score, row.head()), 1}).own;
      o.for_row(r, [&](float& x, int) { x = denominators[r].divide(x * weight); });
    }
  }
};

/// The epilogue of a main loop that can split its keys.
template <class Traits, class Layout>
using EpilogueOf =
    Choose<Traits::batch_invariant, ChunkEpilogue<Traits, Layout>, Epilogue<Traits, Layout>>;

}  // namespace attnjit::device
