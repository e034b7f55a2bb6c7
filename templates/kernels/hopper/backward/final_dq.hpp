// Where a sequence's keys fit one block, each step's dQ is complete. The consumers round it and
// write it to its tensor, so there is no accumulator, no reducer and no postprocess.
#pragma once

#include "arch/nvidia/mma.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

/// It stands in for DqWriter.
template <class Traits>
class FinalDqWriter {
  using Element = typename Traits::Element;
  using Shared = BackwardStorage<Traits>;

 public:
  ATTNJIT_INLINE FinalDqWriter(const BackwardParams& params, const Shared& storage, u32 step)
      : params_(params), rows_(storage.destinations[step % Shared::destination_stages]) {}

  ATTNJIT_INLINE void await() const {}
  ATTNJIT_INLINE void publish() const {}

  template <class Layout>
  ATTNJIT_INLINE void write(Fragment<Layout>& d_q) const {
    d_q.scale(params_.scale);
    Layout::template store<Traits::head_dim>(d_q.values, rows_.count,
                                             [&](int row) { return address(row); });
  }

  /// A warp has 16 columns. Of each 16 queries, a lane ends with eight columns of one.
  template <class Layout>
  ATTNJIT_INLINE void write_chunk(const Fragment<Layout>& d_q, int chunk) const {
    const int warp = thread_index() / warp_lanes % warpgroup_warps;
    const int column = chunk * wgmma_rows + warp * Layout::warp_rows + lane_index() % 2 * 8;
    ATTNJIT_UNROLL
    for (int top = 0; top < Traits::tile_rows; top += 16) {
      u32 pairs[4];
      ATTNJIT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float* two = d_q.values + top / 2 + 2 * i;
        pairs[i] = transpose_matrix(pack<Element>(two[0] * params_.scale, two[1] * params_.scale));
      }
      transpose_in_quad(pairs);
      const int row = top + lane_index() % 4 / 2 * 8 + lane_index() / 4;
      if (row < rows_.count && column < Traits::head_dim)
        store_pairs(address(row), column / 8, pairs);
    }
  }

 private:
  ATTNJIT_INLINE Element* address(int row) const {
    return params_.d_q.row<Element>(rows_.first.batch, rows_.first.row + row, rows_.head);
  }

  const BackwardParams& params_;
  const DqRows& rows_;
};

}  // namespace attnjit::device::hopper
