// What a consumer warpgroup of the backward kernel holds while the queries stream past.
#pragma once

#include "kernels/backward/score_gradient.hpp"
#include "kernels/hopper/backward/dq_reducer.hpp"
#include "kernels/hopper/backward/products.hpp"

namespace attnjit::device::hopper {

/// A block of K and V with its dK and dV. Each main loop derives from this.
template <class Traits>
class KeyBlock {
  using Element = typename Traits::Element;

 public:
  ATTNJIT_INLINE KeyBlock(const BackwardParams& params, BackwardStorage<Traits>& storage, int warp)
      : params_(params),
        storage_(storage),
        keys_(storage.key_ring()),
        queries_(storage.query_ring()),
        products_(warp) {}

  /// Waits for the next block. Returns false if there is none.
  ATTNJIT_INLINE bool wait() {
    keys_.wait();
    return !uniform(storage_.key_note.tile.is_end());
  }

  ATTNJIT_INLINE void start() {
    d_k_.clear();
    d_v_.clear();
    clear_rows_from<Traits::block_keys>(keys_.front(), keys_left(storage_.key_note.tile));
  }

  /// Frees the keys, and writes their gradients while the next ones load.
  ATTNJIT_INLINE void finish() {
    const KeyTile tile = storage_.key_note.tile;
    const Stretch stretch = Traits::splits_sums ? storage_.key_note.stretch : Stretch{};
    sync_warp();
    keys_.pop();
    d_k_.scale(params_.scale);
    d_v_.scale(d_v_scale<Traits>(params_));
    if constexpr (Traits::splits_sums) {
      PartialDkv<Traits>(params_, tile, stretch).write(d_k_, d_v_);
    } else {
      DkLayout::template store<Traits::head_dim>(d_k_.values, keys_left(tile),
                                                 rows_of(params_.d_k, tile));
      DvLayout::template store<Traits::v_head_dim>(d_v_.values, keys_left(tile),
                                                   rows_of(params_.d_v, tile));
    }
  }

 protected:
  using Shared = BackwardStorage<Traits>;
  using Products = BackwardProducts<Traits>;
  using DkLayout = typename Products::template DkvLayout<typename Traits::DkWgmma>;
  using DvLayout = typename Products::template DkvLayout<typename Traits::DvWgmma>;

  /// Waits for the next tile of Q and dO, and returns its note.
  ATTNJIT_INLINE const auto& wait_for_queries() {
    auto& queries = queries_.wait();
    const auto& note = storage_.query_notes[queries_.stage()];
    const Tile& tile = note.visit.tile;
    clear_rows_from<Traits::tile_rows>(queries, tile.sequence.q_len - tile.first_query);
    return note;
  }

  ATTNJIT_INLINE DqWriter<Traits> dq_writer(u32 step) const { return {params_, storage_, step}; }

  ATTNJIT_INLINE static void sync_consumers() { sync_named<consumer_threads>(1); }

  const BackwardParams& params_;
  Shared& storage_;
  typename Shared::KeyCursor keys_;
  typename Shared::QueryCursor queries_;
  Products products_;
  Fragment<DkLayout> d_k_;
  Fragment<DvLayout> d_v_;

 private:
  ATTNJIT_INLINE static int keys_left(const KeyTile& tile) {
    return tile.sequence.kv_len - tile.block * Traits::block_keys;
  }

  ATTNJIT_INLINE static auto rows_of(const TensorRef& tensor, const KeyTile& tile) {
    return [&](int row) {
      const Origin origin = tile.sequence.kv;
      return tensor.row<Element>(origin.batch, origin.row + tile.block * Traits::block_keys + row,
                                 tile.kv_head);
    };
  }

  /// Rows past a sequence's end may hold NaN, which a P of 0 would not cancel.
  template <int Rows, class Pair>
  ATTNJIT_INLINE static void clear_rows_from(Pair& pair, int row) {
    if (!Traits::device_lengths || row >= Rows) return;
    pair.qk.clear_rows(row, thread_index(), consumer_threads);
    pair.pv.clear_rows(row, thread_index(), consumer_threads);
    sync_consumers();
  }
};

}  // namespace attnjit::device::hopper
