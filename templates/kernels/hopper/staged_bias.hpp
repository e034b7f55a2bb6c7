// A bias that goes through shared memory. TMA loads a block's part with its K, in the order of the
// tile's rows. Loads straight from global memory would take an instruction and eight cache lines
// for each score, and nothing would hide their latency.
#pragma once

#include "arch/sm90/wgmma.hpp"
#include "kernels/hopper/storage.hpp"

namespace attnjit::device::hopper {

/// The heads and queries of a slot. It has only one along an axis that is broadcast.
struct BiasBox {
  ATTNJIT_INLINE explicit BiasBox(const ForwardParams& params)
      : heads(params.score.bias.head_stride != 0 ? params.packing.heads : 1),
        queries(params.score.bias.row_stride != 0 ? params.packing.queries : 1) {}

  int heads;
  int queries;
};

/// One lane calls this.
template <class Traits, class Slot>
ATTNJIT_INLINE void load_bias(const HopperForwardParams& params, const Tile& tile, int block,
                              Slot& slot, Barrier& ready) {
  const TensorRef& bias = params.forward.score.bias;
  const BiasBox box(params.forward);
  slot.expect_rows(box.heads * box.queries, ready);
  slot.load_from(
      params.bias, block * Traits::block_keys * int{sizeof(typename Traits::Bias) / 2},
      {bias.head_stride != 0 ? tile.heads.begin : 0, bias.row_stride != 0 ? tile.first_query : 0,
       bias.batch_stride != 0 ? tile.sequence.index : 0},
      ready);
}

/// Adds a slot to a warpgroup's S.
template <class Traits>
class StagedBias {
  using Bias = typename Traits::Bias;
  using Layout = WgmmaLayout<Traits::block_keys>;
  using Slot = typename Storage<Traits>::BiasTile;
  static constexpr bool wide = sizeof(Bias) == 4;

 public:
  ATTNJIT_INLINE StagedBias(const ForwardParams& params, Storage<Traits>& storage) {
    const BiasBox box(params);
    const Slot& slot = storage.bias_slots.all[0];
    const int lane = lane_index();
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      // For ldmatrix, the lanes point to eight rows of four pieces.
      const int row =
          (wide ? Layout::first_row() : Layout::first_row() - lane / 4 + lane % 8) + Layout::row(r);
      const int query = row * params.packing.reciprocal >> 16;
      const int head = row - query * params.packing.heads;
      const int place = min(query, box.queries - 1) * box.heads + min(head, box.heads - 1);
      first_[r] =
          wide ? slot.piece(place, lane % 4 / 2) + lane % 2 * 8 : slot.piece(place, lane / 8);
    }
  }

  /// Makes row r of S into S * factor + bias.
  ATTNJIT_INLINE void add(u32 stage, Fragment<Layout>& s, int r, float factor) const {
    const u32 first = first_[r] + stage * u32{sizeof(Slot)};
    const auto add_to = [&](int j, Bias bias) { s(r, j) = fma(s(r, j), factor, widen(bias)); };
    if constexpr (wide) {
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; j += 2) {
        const uint2 pair = load_half_piece(Slot::stepped(first, j / 8, 0, j % 8));
        add_to(j, __builtin_bit_cast(Bias, pair.x));
        add_to(j + 1, __builtin_bit_cast(Bias, pair.y));
      }
    } else {
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; j += 8) {
        const uint4 m = load_matrices<false>(Slot::stepped(first, j / 16, 0, j % 16 / 2));
        const u32 pairs[] = {m.x, m.y, m.z, m.w};
        ATTNJIT_UNROLL
        for (int i = 0; i < 8; ++i)
          add_to(j + i, Bias{static_cast<u16>(pairs[i / 2] >> i % 2 * 16)});
      }
    }
  }

 private:
  u32 first_[Layout::rows];  ///< Where this lane reads each row of the first slot.
};

/// Stands in for it in every other kernel.
struct NoStagedBias {
  ATTNJIT_INLINE NoStagedBias(const ForwardParams& /*params*/, const auto& /*storage*/) {}
};

}  // namespace attnjit::device::hopper
