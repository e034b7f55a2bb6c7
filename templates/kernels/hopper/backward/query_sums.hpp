// Adds a block's share of dQ to the workspace. Each warp looks after its own part, with no barrier.
#pragma once

#include "arch/sm90_pieces.hpp"
#include "arch/sm90_sums.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

/// In a deterministic call, blocks of keys add to a tile in their own order. A warp passes its turn
/// on a step later, when the addition has long landed.
template <class Traits>
class QuerySums {
  using Share = Fragment<QuerySumLayout<Traits>>;
  using Note = QueryNote<Traits::tile_rows>;

 public:
  ATTNJIT_INLINE QuerySums(const BackwardParams& params, BackwardStorage<Traits>& storage, int warp)
      : params_(params), storage_(storage), warp_(warp) {}

  ATTNJIT_INLINE void await_turn(const Note& note) {
    if (!params_.deterministic) return;
    pass_turn();
    turn_ = note.turns + warp_;
    wait_for_count(turn_, note.rank);
  }

  ATTNJIT_INLINE void add(const Note& note, const Share& share) {
    const int first = first_sum<Traits>(warp_, lane_index());
    if constexpr (Traits::stages_sums) {
      wait_until_read();
      sync_warp();
      ATTNJIT_UNROLL
      for (int i = 0; i < Share::size; i += 4) {
        const float* four = share.values + i;
        *reinterpret_cast<float4*>(storage_.sums + first + i * warp_lanes) = {four[0], four[1],
                                                                              four[2], four[3]};
      }
      fence_async_proxy();
      sync_warp();
      const int stretch = first_sum<Traits>(warp_, 0);
      if (lane_index() == 0)
        start_adding(note.sums + stretch, storage_.sums + stretch, warp_lanes * sizeof share);
    } else {
      float* sums = note.sums + first;
      ATTNJIT_UNROLL
      for (int i = 0; i < Share::size; i += 4) add_four(sums + i * warp_lanes, share.values + i);
    }
  }

  /// Also after a block's last step.
  ATTNJIT_INLINE void pass_turn() {
    if constexpr (Traits::stages_sums) wait_until_added();
    sync_warp();
    if (turn_ != nullptr && lane_index() == 0) count_up(turn_);
    turn_ = nullptr;
  }

 private:
  const BackwardParams& params_;
  BackwardStorage<Traits>& storage_;
  u32* turn_ = nullptr;
  int warp_;
};

}  // namespace attnjit::device::hopper
