// dQ = dS K, from the dS that the backward kernel has just stored for a round. One persistent CTA
// runs on each SM. Two warpgroups each hold a tile of dQ, and share the blocks of K that one more
// warp loads. No sum is shared among CTAs, so the result is deterministic.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/query_iterator.hpp"
#include "kernels/hopper/backward/stored_tile.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper {

using Params = DqProductParams;

/// Two tiles of one GQA group. The second may lie past the sequence's rows.
struct TilePair {
  Tile tiles[2];
  int steps;  ///< The blocks of keys that visit either. -1 marks the end of the work.
};

struct BlockNote {
  int visited;  ///< A bit for each tile that the block visits. The others have no dS.
  int keys;     ///< Those that the sequence has from the block's first on.
};

template <class Traits>
struct DqProductStorage {
  static constexpr int stages = 4;
  static constexpr int arrivals = 3;  ///< For K, and for each dS.
  using DsTile = StoredTile<typename Traits::Element>;

  struct Block {
    SharedTile<typename Traits::Element, Traits::block_keys, Traits::tile_columns> k;
    DsTile d_s[2];
  };

  Block blocks[stages];
  DsTile zeros;  ///< It stands in for a dS, so that no branch comes between the products.
  BlockNote notes[stages];
  TilePair pairs[2];
  RingBarriers<stages> block_barriers;
  RingBarriers<2> pair_barriers;

  ATTNJIT_INLINE Cursor<Block, stages> block_ring(u32 step = 0) {
    return {blocks, block_barriers, step};
  }
  ATTNJIT_INLINE Cursor<TilePair, 2> pair_ring() { return {pairs, pair_barriers}; }
};

template <class Traits>
class DsLoader {
 public:
  ATTNJIT_INLINE DsLoader(const Params& params, DqProductStorage<Traits>& storage)
      : k_(params.k), params_(params.backward), storage_(storage), blocks_(storage.block_ring()) {}

  ATTNJIT_INLINE void run() {
    const Round& round = params_.round;
    BatchCursor<Traits, WarpLanes> cursor(params_.forward);
    auto pairs = storage_.pair_ring();
    const auto announce = [&](const TilePair& pair) {
      TilePair& slot = pairs.wait_for_room();
      if (lane_index() == 0) slot = pair;
      pairs.publish();
    };
    ATTNJIT_NO_UNROLL
    while (true) {
      const u32 drawn = lane_index() == 0 ? atomic_increment(&dq_tile_counter(params_)) : 0;
      const auto [sequence, unit] =
          cursor.find(static_cast<int>(uniform(drawn)),
                      [&](const Sequence& counted) { return round.kv_heads * pairs_of(counted); });
      if (unit < 0) return announce({{}, -1});
      // Under a causal mask, the last tiles take longest.
      const int first = 2 * (pairs_of(sequence) - 1 - unit / round.kv_heads);
      const int kv_head = round.first_kv_head + unit % round.kv_heads;
      load({{tile(sequence, kv_head, first), tile(sequence, kv_head, first + 1)}, 0}, announce);
    }
  }

 private:
  using Visiting = VisitingBlocks<Traits>;

  ATTNJIT_INLINE int pairs_of(const Sequence& sequence) const {
    const int m_blocks = ceil_div(sequence.q_rows, Traits::tile_rows);
    return ceil_div(tiles_in_turn(params_.round, m_blocks) * params_.forward.group, 2);
  }

  /// Heads vary fastest, since the same blocks visit them.
  ATTNJIT_INLINE Tile tile(const Sequence& sequence, int kv_head, int index) const {
    const Divisor& group = params_.forward.packs_per_kv_head;
    return query_tile<Traits>(sequence, m_block_of(params_.round, group.quotient(index)),
                              kv_head * group.value + group.remainder(index), kv_head);
  }

  /// A tile with no queries poses as the first, and is never visited.
  ATTNJIT_INLINE Visiting visiting(const Tile& tile) const {
    return {params_.forward, tile.sequence, Record::exists(tile) ? tile.first_query : 0};
  }

  ATTNJIT_INLINE bool visits(int block, const Tile& tile, const Visiting& blocks) const {
    return Record::exists(tile) && blocks.contains(block) &&
           (!Traits::sparse || cells_met<Traits>(params_.forward, tile, block) > Step::hidden);
  }

  template <class Announce>
  ATTNJIT_INLINE void load(TilePair pair, Announce announce) {
    const auto& tiles = pair.tiles;
    if (!Record::exists(tiles[0])) return announce(pair);
    const Visiting both[2] = {visiting(tiles[0]), visiting(tiles[1])};
    const int first = both[0].span().begin;
    const int count = max(both[0].span().end, both[1].span().end) - first;
    // The iterator passes over values below 2.
    const auto visited = [&](int index) {
      return (visits(first + index, tiles[0], both[0]) ? 2 : 0) |
             (visits(first + index, tiles[1], both[1]) ? 4 : 0);
    };
    pair.steps = SparseIterator<WarpLanes>::count(count, visited);
    announce(pair);
    SparseIterator<WarpLanes> iterator;
    ATTNJIT_NO_UNROLL
    for (int step = 0; step < pair.steps; ++step) {
      const auto [index, bits] = iterator.next(count, visited);
      load_block(first + index, bits / 2, tiles, both);
    }
  }

  ATTNJIT_INLINE void load_block(int block, int visited, const Tile (&tiles)[2],
                                 const Visiting (&both)[2]) {
    const Sequence& sequence = tiles[0].sequence;
    const int key = block * Traits::block_keys;
    blocks_.push([&](auto& slot, Barrier& ready) {
      if (lane_index() != 0) return;
      storage_.notes[blocks_.stage()] = {visited, sequence.kv_len - key};
      ATTNJIT_UNROLL
      for (int i = 0; i < 2; ++i) {
        if ((visited >> i) % 2 == 0) {
          ready.arrive();
        } else {
          tma_load_bytes(&slot.d_s[i], stored_d_s(params_, tiles[i], both[i].rank(block)),
                         stored_d_s_bytes, ready);
        }
      }
      slot.k.load_whole(k_, {sequence.kv.row + key, tiles[0].kv_head, sequence.kv.batch}, ready);
    });
    sync_warp();
  }

  const TensorMap& k_;
  const BackwardParams& params_;
  DqProductStorage<Traits>& storage_;
  Cursor<typename DqProductStorage<Traits>::Block, DqProductStorage<Traits>::stages> blocks_;
};

template <class Traits>
ATTNJIT_INLINE void multiply_stored_d_s(const BackwardParams& params,
                                        DqProductStorage<Traits>& storage, int warpgroup) {
  using Layout = Halves<Traits::tile_rows, Traits::head_dim, false>;
  auto pairs = storage.pair_ring();
  auto blocks = storage.block_ring();
  ATTNJIT_NO_UNROLL
  for (int steps = 0; (steps = uniform(pairs.wait().steps)) >= 0; pairs.pop()) {
    Fragment<Layout> d_q;
    d_q.clear();
    ATTNJIT_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      auto& block = blocks.wait();
      const BlockNote note = storage.notes[blocks.stage()];
      // Rows past a sequence's end may hold NaN, which a dS of 0 would not cancel.
      if (Traits::device_lengths && note.keys < Traits::block_keys) {
        block.k.clear_rows(note.keys, thread_index(), consumer_threads);
        sync_consumers();
      }
      const auto& d_s =
          uniform((note.visited >> warpgroup) % 2 != 0) ? block.d_s[warpgroup] : storage.zeros;
      pin(d_q.values);
      wgmma_begin();
      ATTNJIT_UNROLL
      for (int i = 0; i < Traits::block_keys / 16; ++i) {
        Traits::DqWgmma::add(d_q.values, d_s.row_operand(i, 0),
                             [&](int) { return block.k.row_operand(i, 0); });
      }
      wgmma_commit();
      wgmma_wait<1>(d_q.values);
      if (step > 0) storage.block_ring(blocks.position() - 1).release();
      blocks.advance();
    }
    wgmma_wait<0>(d_q.values);
    if (steps > 0) storage.block_ring(blocks.position() - 1).release();
    d_q.scale(params.scale);
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const Row row(pairs.front().tiles[warpgroup], params.forward.packing,
                    query_at(Layout::first_row() + Layout::row(r)));
      Layout::store_row(d_q.values, r, row.address<typename Traits::Element>(params.d_q),
                        row.exists());
    }
    sync_warp();
  }
}

template <class Traits>
ATTNJIT_INLINE void dq_product(const Params& params) {
  using Storage = DqProductStorage<Traits>;
  static_assert(sizeof(Storage) <= Traits::shared_bytes);
  static_assert(sizeof(typename Storage::DsTile) == stored_d_s_bytes);
  auto& storage = shared_memory<Storage>();
  storage.zeros.clear_rows(0, thread_index(), Traits::threads);
  if (thread_index() == 0) {
    storage.block_barriers.init(Storage::arrivals, consumer_warps);
    storage.pair_barriers.init(1, consumer_warps);
    publish_barriers();
    if (cta_index() == 0) *params.backward.forward.schedule.counter = 0;
  }
  sync_cta();

  const int warp = warp_index();
  if (warp < consumer_warps) {
    multiply_stored_d_s(params.backward, storage, warp / warpgroup_warps);
  } else {
    DsLoader<Traits>(params, storage).run();
  }
}

}  // namespace attnjit::device::hopper
