// Runs after the backward kernel of one pass, and scales and rounds its fp32 accumulator into dQ.
#pragma once

#include "arch/piece.hpp"
#include "kernels/backward/numbered_tiles.hpp"
#include "kernels/backward/rows.hpp"
#include "kernels/warp/shared_product.hpp"

namespace attnjit::device::warp {

using Params = BackwardParams;

template <class Traits>
ATTNJIT_INLINE void backward_postprocess(const Params& params) {
  constexpr int width = Traits::atomic_floats;
  for_each_numbered_tile<Traits>(params, [&](const Tile& tile) {
    Fragment<DqProduct<Traits>> d_q{};
    if (Record::exists(tile)) {
      const float* dq_accum = Record(params, tile).dq_accum();
      ATTNJIT_UNROLL
      for (int i = 0; i < d_q.size; i += width) {
        const auto piece =
            Piece<width>::template load_as<float>(dq_accum, dq_accum_place<Traits>(i));
        ATTNJIT_UNROLL
        for (int j = 0; j < width; ++j) d_q.values[i + j] = piece.values[j] * params.scale;
      }
    }
    d_q_rows<Traits>(params, tile).template write<typename Traits::Element>(d_q);
  });
}

}  // namespace attnjit::device::warp
