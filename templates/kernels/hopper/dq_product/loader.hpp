// The warp that takes pairs of tiles from the counter, and loads their dS and the keys that visit
// them.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/query_iterator.hpp"
#include "kernels/hopper/dq_product/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class DsLoader {
 public:
  ATTNJIT_INLINE DsLoader(const DqProductParams& params, DqProductStorage<Traits>& storage)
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
    if (!is_in_round<Traits>(params_.round, sequence)) return 0;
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

  const RowMaps& k_;
  const BackwardParams& params_;
  DqProductStorage<Traits>& storage_;
  Cursor<typename DqProductStorage<Traits>::Block, DqProductStorage<Traits>::stages> blocks_;
};

}  // namespace attnjit::device::hopper
