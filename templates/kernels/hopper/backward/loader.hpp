// The warp that draws blocks of keys, and loads them and the queries that they visit.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/records.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class BackwardLoader {
  using Walk = QueryWalk<Traits, WarpLanes>;

 public:
  ATTNJIT_INLINE BackwardLoader(const HopperBackwardParams& params,
                                BackwardStorage<Traits>& storage)
      : maps_(params),
        params_(params.backward),
        storage_(storage),
        keys_(storage.key_ring()),
        queries_(storage.query_ring()) {}

  /// A block is drawn only as the one before runs out, since others may be waiting for its turn.
  ATTNJIT_INLINE void run() {
    KeySchedule<Traits, WarpLanes> schedule(params_);
    ATTNJIT_NO_UNROLL
    while (true) {
      const u32 number = lane_index() == 0 ? atomicAdd(params_.forward.workspace.counter, 1) : 0;
      const KeyTile tile = schedule.tile(static_cast<int>(uniform(number)));
      if (tile.is_end()) return load_keys(tile, 0);
      // Turns are counted over the blocks that the intervals leave.
      Walk walk(params_.forward, tile, !params_.deterministic);
      const int steps = walk.count();
      ATTNJIT_NO_UNROLL
      for (int step = 0; step < max(steps, 1); ++step) {
        if (step < steps) load_queries(walk);
        // After the first queries, whose slot is free sooner.
        if (step == 0) load_keys(tile, steps);
      }
    }
  }

 private:
  ATTNJIT_INLINE void load_keys(const KeyTile& tile, int steps) {
    keys_.push([&](auto& slot, Barrier& ready) {
      if (lane_index() != 0) return;
      storage_.key_note = {tile, steps};
      const Origin origin = tile.sequence.kv;
      if (steps > 0) {
        slot.load(maps_.k, maps_.v,
                  {origin.row + tile.block * Traits::block_keys, tile.kv_head, origin.batch}, ready);
      } else {
        ready.arrive();
        ready.arrive();
      }
    });
    sync_warp();
  }

  ATTNJIT_INLINE void load_queries(Walk& walk) {
    const Visit visit = walk.next();
    queries_.push([&](auto& slot, Barrier& ready) {
      if (lane_index() != 0) return;
      const Tile& tile = visit.tile;
      const Origin origin = tile.sequence.q;
      slot.load(maps_.q, maps_.d_out,
                {origin.row + tile.first_query, tile.heads.begin, origin.batch}, ready);
      const Record record(params_, tile);
      auto& note = storage_.query_notes[queries_.stage()];
      note.visit = visit;
      note.sums = record.sums();
      note.turns = record.turns();
      note.rank = walk.rank(tile);
      note.at_edge = is_at_edge<Traits>(params_.forward, tile, visit.step.block);
      copy_bytes(note.shifts, record.shifts(), sizeof note.shifts + sizeof note.deltas, ready);
    });
    sync_warp();
  }

  const HopperBackwardParams& maps_;
  const BackwardParams& params_;
  BackwardStorage<Traits>& storage_;
  typename BackwardStorage<Traits>::KeyCursor keys_;
  typename BackwardStorage<Traits>::QueryCursor queries_;
};

}  // namespace attnjit::device::hopper
