// What a consumer warpgroup of the backward kernel holds while the queries stream past.
#pragma once

#include "kernels/backward/rows.hpp"
#include "kernels/backward/score_gradient.hpp"
#include "kernels/hopper/backward/dq_reducer.hpp"
#include "kernels/hopper/backward/final_dq.hpp"
#include "kernels/hopper/backward/products.hpp"

namespace attnjit::device::hopper {

template <class Traits>
ATTNJIT_INLINE int keys_left(const KeyTile& tile) {
  return tile.sequence.kv_len - tile.block * Traits::block_keys;
}

/// Scales a block's sums, and writes them where they belong.
template <class Traits>
class DkvWriter {
 public:
  ATTNJIT_INLINE DkvWriter(const BackwardParams& params, const KeyNote& note)
      : params_(params),
        tile_(note.tile),
        stretch_(Traits::splits_sums ? note.stretch : Stretch{}) {}

  template <class Layout>
  ATTNJIT_INLINE void write_d_k(Fragment<Layout>& d_k) const {
    d_k.scale(params_.scale);
    if constexpr (Traits::splits_sums) return partial().write_d_k(d_k);
    store<Traits::head_dim>(d_k, params_.d_k);
  }

  template <class Layout>
  ATTNJIT_INLINE void write_d_v(Fragment<Layout>& d_v) const {
    d_v.scale(d_v_scale<Traits>(params_));
    if constexpr (Traits::splits_sums) return partial().write_d_v(d_v);
    store<Traits::v_head_dim>(d_v, params_.d_v);
  }

 private:
  ATTNJIT_INLINE PartialDkv<Traits> partial() const { return {params_, tile_, stretch_}; }

  template <int Columns, class Layout>
  ATTNJIT_INLINE void store(const Fragment<Layout>& sums, const TensorRef& tensor) const {
    const Rows rows = rows_of<Traits>(tensor, tile_);
    Layout::template store<Columns>(
        sums.values, rows.count, [&](int row) { return rows.at<typename Traits::Element>(row); });
  }

  const BackwardParams& params_;
  KeyTile tile_;
  Stretch stretch_;
};

/// A block of K and V. Each main loop derives from this, and adds start(), run() and finish().
template <class Traits>
class KeyBlock {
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
    return !uniform(key_note().tile.is_end());
  }

  ATTNJIT_INLINE const KeyNote& key_note() const { return storage_.key_notes[keys_.stage()]; }

 protected:
  using Shared = BackwardStorage<Traits>;
  using Products = BackwardProducts<Traits>;
  using Dk = Fragment<typename Products::template DkvLayout<typename Traits::DkWgmma>>;
  using Dv = Fragment<typename Products::template DkvLayout<typename Traits::DvWgmma>>;

  ATTNJIT_INLINE void clear_unused_keys() {
    clear_rows_from<Traits::block_keys>(keys_.front(), keys_left<Traits>(key_note().tile));
  }

  /// Frees the keys, so that the next ones load while their gradients are written.
  ATTNJIT_INLINE DkvWriter<Traits> free_keys() {
    const DkvWriter<Traits> writer(params_, key_note());
    sync_warp();
    keys_.pop();
    return writer;
  }

  /// Waits for the next tile of Q and dO, and returns its note.
  ATTNJIT_INLINE const auto& wait_for_queries() {
    auto& queries = queries_.wait();
    const auto& note = storage_.query_notes[queries_.stage()];
    const Tile& tile = note.visit.tile;
    clear_rows_from<Traits::tile_rows>(queries, tile.sequence.q_len - tile.first_query);
    return note;
  }

  const BackwardParams& params_;
  Shared& storage_;
  typename Shared::KeyCursor keys_;
  typename Shared::QueryCursor queries_;
  Products products_;

 private:
  /// Rows past a sequence's end may hold NaN, which a P of 0 would not cancel.
  template <int Rows, class Pair>
  ATTNJIT_INLINE static void clear_rows_from(Pair& pair, int row) {
    if (!Traits::device_lengths || row >= Rows) return;
    pair.qk.clear_rows(row, thread_index(), consumer_threads);
    pair.pv.clear_rows(row, thread_index(), consumer_threads);
    sync_consumers();
  }
};

/// For the loops in which each warpgroup has half of dK and half of dV, and adds to dQ.
template <class Traits>
class HalvedKeyBlock : public KeyBlock<Traits> {
  using Base = KeyBlock<Traits>;

 public:
  using Base::Base;

  ATTNJIT_INLINE void start() {
    d_k_.clear();
    d_v_.clear();
    this->clear_unused_keys();
  }

  ATTNJIT_INLINE void finish() {
    const auto writer = this->free_keys();
    writer.write_d_k(d_k_);
    writer.write_d_v(d_v_);
  }

 protected:
  ATTNJIT_INLINE auto dq_writer(u32 step) const {
    using Writer = Choose<Traits::one_block, FinalDqWriter<Traits>, DqWriter<Traits>>;
    return Writer(this->params_, this->storage_, step);
  }

  typename Base::Dk d_k_;
  typename Base::Dv d_v_;
};

}  // namespace attnjit::device::hopper
