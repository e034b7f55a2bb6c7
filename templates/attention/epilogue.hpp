// Finishes a tile. It adds the attention sinks, writes the LSE, divides O by the softmax sum,
// descales it, and finds where each row goes: to the output, or under split-KV to the workspace.
#pragma once

#include "attention/descale.hpp"
#include "attention/merged_state.hpp"
#include "attention/partials.hpp"
#include "attention/sink.hpp"
#include "attention/softmax.hpp"

namespace attnjit::device {

/// Writes a tile's rows.
template <class Traits, RowLayout Layout>
class OutputWriter {
 protected:
  using Element = typename Traits::Out;
  static constexpr int rows = Layout::rows;

 public:
  /// The addresses are worked out here, while the last P V may still be running.
  ATTNJIT_INLINE OutputWriter(const ForwardParams& params, const Tile& tile)
      : params_(params), tile_(tile) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      out_[r] = row(r).template address<Element>(params_.out);
      exists_[r] = row(r).exists();
    }
  }

  /// Calls store(r, row's address, whether the row exists) on every lane, so that it may shuffle.
  template <class Store>
  ATTNJIT_INLINE void write(Fragment<Layout>& o, const float (&factors)[rows], Store store) const {
    scale(o, factors);
    write_rows(o, store);
  }

  /// A row that sees no key has a factor of 0, and becomes 0 even where hidden V rows hold NaN.
  ATTNJIT_INLINE static void scale(Fragment<Layout>& o, const float (&factors)[rows]) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const bool blind = factors[r] == 0;
      if (Layout::any(blind)) o.for_row(r, [&](float& x, int) { x = blind ? 0 : x; });
    }
    o.scale_rows(factors);
  }

 protected:
  ATTNJIT_INLINE Row row(int r) const { return lane_row<Layout>(params_, tile_, r); }
  ATTNJIT_INLINE bool is_partial() const {
    return Traits::writes_partials && tile_.split.parts > 0;
  }

  template <class Store>
  ATTNJIT_INLINE void write_rows(const Fragment<Layout>& o, Store store) const {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      // Most rows of a decode tile are empty.
      if (Traits::writes_partials && !Layout::any(exists_[r])) continue;
      if (!is_partial()) {
        store(r, out_[r], exists_[r]);
      } else if constexpr (Traits::writes_partials) {
        if (exists_[r]) Layout::store_floats(o.values, r, partial_row(r) + Layout::first_column());
      }
    }
  }

  /// Writes the LSE, or what the merge makes it from.
  template <class DenominatorOf>
  ATTNJIT_INLINE void write_denominators(DenominatorOf denominator_of) const {
    if (Layout::first_column() != 0 || (params_.lse.data == nullptr && !is_partial())) return;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (!exists_[r]) continue;
      const Denominator denominator = denominator_of(r);
      if (is_partial()) {
        // The L2 cache would fetch the rest of a sector that is written only in part.
        auto* sector =
            reinterpret_cast<Floats<4>*>(partial_row(r) + Partials<Traits>::denominator_column);
        sector[0] = sector[1] = {
            {denominator.row_max, denominator.sum, denominator.row_max, denominator.sum}};
      } else {
        *row(r).template address<float>(params_.lse) = denominator.lse();
      }
    }
  }

  const ForwardParams& params_;
  const Tile& tile_;
  bool exists_[rows];

 private:
  ATTNJIT_INLINE float* partial_row(int r) const {
    return Partials<Traits>::row(params_, tile_.split, row(r));
  }

  Element* out_[rows];
};

template <class Traits, RowLayout Layout>
class Epilogue : protected OutputWriter<Traits, Layout> {
  using Writer = OutputWriter<Traits, Layout>;
  using Writer::row;
  using Writer::rows;
  static constexpr bool descales = Traits::dropout || has_descale<Traits, typename Traits::Value> ||
                                   has_descale<Traits, typename Traits::Out>;

 public:
  ATTNJIT_INLINE Epilogue(const ForwardParams& params, const Tile& tile,
                          const RowTotals<Layout::rows>& totals)
      : Writer(params, tile), totals_(totals) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      // Where there is more to merge, the sink and the division come after that.
      if (Traits::batch_invariant || this->is_partial()) {
        totals_.inverse_sum[r] *= totals_.sum[r];
      } else if (Traits::sinks) {
        add_sink(r);
      }
      if (Traits::device_lengths && !row(r).is_query()) {
        totals_.inverse_sum[r] = totals_.sum[r] = 0;
        totals_.row_max[r] = -infinity;
      }
      if (descales && totals_.inverse_sum[r] != 0)
        totals_.inverse_sum[r] *= output_descale<Traits>(params, tile, row(r));
    }
  }

  /// The softmax statistics with the sinks added, where `inverse_sum` is all that O is multiplied
  /// by.
  ATTNJIT_INLINE const RowTotals<Layout::rows>& totals() const { return totals_; }

  ATTNJIT_INLINE void write_lse() const {
    this->write_denominators([&](int r) { return denominator(r); });
  }

  template <class Store>
  ATTNJIT_INLINE void write_output(Fragment<Layout>& o, Store store) const {
    this->write(o, totals_.inverse_sum, store);
  }

 protected:
  ATTNJIT_INLINE Denominator denominator(int r) const {
    return {totals_.row_max[r], totals_.sum[r]};
  }

 private:
  ATTNJIT_INLINE void add_sink(int r) {
    MergedState<1> merged{denominator(r), {totals_.sum[r] * totals_.inverse_sum[r]}};
    merged.add_sink(sink_of(this->params_.score, row(r).head()));
    totals_.inverse_sum[r] = merged.value(0);
    totals_.sum[r] = merged.denominator.sum;
    totals_.row_max[r] = merged.denominator.row_max;
  }

  RowTotals<Layout::rows> totals_;
};

}  // namespace attnjit::device
