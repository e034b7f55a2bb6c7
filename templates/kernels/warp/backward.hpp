// Backward attention on the matrix instructions of a single warp. In two passes, its products are
// the forward kernel's: what is held takes the place of Q, and what is streamed that of both K and
// V.
#pragma once

#include "kernels/backward/two_passes.hpp"
#include "kernels/traits.hpp"
#include "kernels/warp/copy.hpp"
#include "kernels/warp/one_pass.hpp"
#include "kernels/warp/products.hpp"

namespace attnjit::device::warp {

using Params = BackwardParams;

/// Reads rows straight from global memory, with the interface of a tile in shared memory. It serves
/// units whose lanes each read 16 bytes of one row.
template <class Element, int Columns>
struct RowsInPlace {
  const Rows& rows;
  int first_row = 0;
  int first_column = 0;

  ATTNJIT_INLINE RowsInPlace from(int row, int column) const {
    return {rows, first_row + row, first_column + column};
  }

  template <int Count>
  ATTNJIT_INLINE Words<4> words(int row, int column) const {
    static_assert(Count == 4);
    if (first_row + row >= rows.count || first_column + column >= Columns) return {};
    return *reinterpret_cast<const Words<4>*>(rows.at<Element>(first_row + row) + first_column +
                                              column);
  }
};

template <class Traits, int Columns>
class Operands {
  using Element = typename Traits::Element;
  using Unit = typename Traits::PvUnit;
  static constexpr int span = Unit::value_patches * patch_size;
  static_assert(Unit::p_gain == 1, "gradients have no bound that would leave room for one");

  struct AsForward : Traits {
    static constexpr int head_dim = Columns;
    static constexpr int v_head_dim = Columns;
    static constexpr int tile_columns = ceil_div(Columns, Traits::column_warps* span) * span;
    static constexpr bool values_in_keys = true;
  };

 public:
  using Scores = ScoreLayout<Traits>;
  using Sums = OutputLayout<AsForward>;
  static constexpr int slices = 1;

  struct Matrices {
    typename Storage<AsForward>::Queries held;
    typename Storage<AsForward>::Keys streamed;
  };
  struct WithShares : Matrices {
    typename Storage<AsForward>::ScoreShares shares;
  };
  using Tiles = Choose<Traits::splits_terms, WithShares, Matrices>;

  ATTNJIT_INLINE explicit Operands(Tiles& tiles) : tiles_(tiles), product_(tiles.held) {}

  ATTNJIT_INLINE static bool owner() { return Warps<AsForward>::first_column() == 0; }

  ATTNJIT_INLINE void hold(const Rows& rows) {
    if constexpr (Traits::holds_queries) {
      const RowsInPlace<Element, Columns> in_place{rows};
      product_.hold_q(in_place);
    } else {
      copy(tiles_.held, rows);
    }
  }

  ATTNJIT_INLINE void stream(const Rows& rows) {
    if constexpr (Traits::prefetches) {
      prefetch_.start_rows(tiles_.streamed, rows);
    } else {
      copy(tiles_.streamed, rows);
    }
  }

  ATTNJIT_INLINE void land() { prefetch_.finish(tiles_.streamed); }

  ATTNJIT_INLINE static void wait() {
    if constexpr (Unit::copies_async) Unit::wait_for_copies();
  }

  ATTNJIT_INLINE Fragment<Scores> multiply() {
    auto scores = product_.multiply(tiles_.streamed);
    if constexpr (Traits::splits_terms) {
      tiles_.shares.put(scores);
      sync_cta();
      scores = tiles_.shares.sum();
    }
    return scores.template as<Scores>();
  }

  ATTNJIT_INLINE void add(Fragment<Scores> factors, int /*slice*/, Fragment<Sums>& sums) {
    if constexpr (Traits::prefetches && Traits::dropout) {
      // Without this, the operands are loaded under dropout's long arithmetic, and spill.
      ATTNJIT_UNROLL
      for (float& factor : factors.values) Unit::pin(factor);
    }
    add_pv<AsForward>(factors.template as<ScoreLayout<AsForward>>(), tiles_.streamed, sums);
  }

  ATTNJIT_INLINE static void store(const Fragment<Sums>& sums, int /*slice*/, const Rows& rows) {
    rows.write<Element>(sums);
  }

 private:
  template <class Tile>
  using Copy = RowCopy<Traits, Element, Columns, Tile>;

  template <class Tile>
  ATTNJIT_INLINE static void copy(Tile& tile, const Rows& rows) {
    Copy<Tile> copy;
    copy.start_rows(tile, rows);
    if constexpr (!Unit::copies_async) copy.finish(tile);
  }

  Tiles& tiles_;
  QkProduct<AsForward> product_;
  Copy<decltype(Tiles::streamed)> prefetch_;
};

template <class Traits>
ATTNJIT_INLINE void run_two_passes(const Params& params) {
  using QkSide = Operands<Traits, Traits::head_dim>;
  using PvSide = Operands<Traits, Traits::v_head_dim>;
  struct Shared {
    typename QkSide::Tiles qk;
    typename PvSide::Tiles pv;
  };
  struct WithStatistics : Shared {
    float statistics[Traits::threads];
  };
  static_assert(sizeof(Choose<Traits::prefetches, WithStatistics, Shared>) <= Traits::shared_bytes);
  auto& shared = shared_memory<WithStatistics>();
  TwoPasses<Traits, Operands>(params, QkSide(shared.qk), PvSide(shared.pv),
                              Traits::prefetches ? shared.statistics : nullptr)
      .run();
}

template <WarpTraits Traits>
ATTNJIT_INLINE void backward(const Params& params) {
  if constexpr (Traits::one_pass) {
    OnePass<Traits>(params).run();
  } else {
    run_two_passes<Traits>(params);
  }
}

}  // namespace attnjit::device::warp
