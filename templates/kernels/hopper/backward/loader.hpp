// The warp that takes blocks of keys from the counter, and loads them and the queries that they
// visit.
#pragma once

#include "arch/warp_lanes.hpp"
#include "attention/backward/records.hpp"
#include "attention/dropout.hpp"
#include "kernels/hopper/backward/storage.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class BackwardLoader {
  using Shared = BackwardStorage<Traits>;
  using Visits = QueryIterator<Traits, WarpLanes>;

 public:
  ATTNJIT_INLINE BackwardLoader(const HopperBackwardParams& params, Shared& storage)
      : maps_(params),
        params_(params.backward),
        storage_(storage),
        keys_(storage.key_ring()),
        queries_(storage.query_ring()) {}

  /// A block is taken only as the one before runs out, since other CTAs may be waiting for its dQ.
  ATTNJIT_INLINE void run() {
    KeySchedule<Traits, WarpLanes> schedule(params_);
    ATTNJIT_NO_UNROLL
    while (true) {
      const u32 drawn = lane_index() == 0 ? atomic_increment(params_.forward.schedule.counter) : 0;
      const auto number = static_cast<int>(uniform(drawn));
      const KeyTile tile = schedule.tile(number);
      if (tile.is_end()) return dismiss_others();
      // The semaphores count every block that the interval masks leave, so a deterministic call
      // skips none. Nor does the only block, which must write all of dQ.
      const int part = schedule.part(number);
      const bool skips = Shared::reduces_dq ? !params_.deterministic : Traits::stores_ds;
      Visits visits(params_, tile, part, skips);
      const int steps = uniform(visits.count());
      const bool is_first = !Traits::stores_ds || params_.round.turn == 0;
      if (steps == 0 && !is_first) continue;
      // The first queries' slot is free sooner than the keys'.
      if (steps > 0) load_queries(visits);
      load_keys(tile, {part, is_first}, first_stretch_steps<Traits>(steps));
      ATTNJIT_NO_UNROLL
      for (int left = steps - 1; left > 0; --left) {
        load_queries(visits);
        // To the consumers, each stretch is a block of its own.
        if constexpr (Traits::splits_sums) {
          if (left % Traits::max_sum_steps == 0)
            load_keys(tile, {part, false}, Traits::max_sum_steps);
        }
      }
    }
  }

 private:
  ATTNJIT_INLINE void load_keys(const KeyTile& tile, Stretch stretch, int steps) {
    const Origin origin = tile.sequence.kv;
    const int corner[3] = {origin.row + tile.block * Traits::block_keys, tile.kv_head,
                           origin.batch};
    // With only one slot, the consumers would wait for this whole load once they have freed it.
    if (lane_index() == 0) keys_.front().prefetch(maps_.k, maps_.v, corner);
    keys_.push([&](auto& slot, Barrier& ready) {
      if (lane_index() != 0) return;
      KeyNote& note = storage_.key_notes[keys_.stage()];
      note.tile = tile;
      note.steps = steps;
      if constexpr (Traits::splits_sums) note.stretch = stretch;
      if (steps > 0) {
        slot.load(maps_.k, maps_.v, corner, ready);
      } else {
        ready.arrive(Shared::key_arrivals);
      }
    });
    sync_warp();
  }

  ATTNJIT_INLINE void load_queries(Visits& visits) {
    if constexpr (Shared::reduces_dq)
      storage_.destination_ring(queries_.position()).wait_for_room();
    const Visit visit = visits.next();
    const Tile& tile = visit.tile;
    const Origin origin = tile.sequence.q;
    const int corner[3] = {origin.row + tile.first_query, tile.heads.begin, origin.batch};
    if constexpr (Traits::stores_ds) load_d_out_early(corner);
    queries_.push([&](auto& slot, Barrier& ready) {
      if (lane_index() != 0) return;
      slot.qk.load_whole(maps_.q, corner, ready);
      if constexpr (!Traits::stores_ds) slot.pv.load_whole(maps_.d_out, corner, ready);
      const Record record(params_, tile);
      auto& note = storage_.query_notes[queries_.stage()];
      // The consumers read these once the last arrival below has given them the queries.
      note.visit = visit;
      if constexpr (Traits::stores_ds) {
        note.d_s = stored_d_s(params_, tile, visits.rank(tile));
      } else if constexpr (Traits::one_block) {
        storage_.destinations[queries_.position() % Shared::destination_stages] = {
            {origin.batch, corner[0]}, tile.heads.begin, tile.sequence.q_len - tile.first_query};
      } else {
        send_destination(queries_.position(),
                         {record.dq_accum(), record.semaphore(), visits.rank(tile)});
      }
      if constexpr (Traits::dropout)
        note.dropout_stream = dropout_stream(params_.forward, tile, tile.heads.begin);
      note.at_edge = is_at_edge<Traits>(params_.forward, tile, visit.step.block);
      tma_load_bytes(note.lse_log2, record.lse_log2(), sizeof note.lse_log2 + sizeof note.deltas,
                     ready);
    });
    sync_warp();
  }

  ATTNJIT_INLINE void load_d_out_early(const int (&corner)[3]) {
    const u32 stage = queries_.stage();
    storage_.d_out_free[stage].wait(queries_.lap() ^ 1);
    if (lane_index() == 0)
      queries_.front().pv.load_whole(maps_.d_out, corner, storage_.query_barriers.full[stage]);
  }

  /// One lane calls this, once the ring has room.
  ATTNJIT_INLINE void send_destination(u32 step, const Destination& destination) {
    const u32 stage = step % Shared::destination_stages;
    storage_.destinations[stage] = destination;
    storage_.destination_barriers.full[stage].arrive();
  }

  ATTNJIT_INLINE void dismiss_others() {
    keys_.push([&](auto& /*slot*/, Barrier& ready) {
      if (lane_index() != 0) return;
      storage_.key_notes[keys_.stage()].tile.block = -1;
      ready.arrive(Shared::key_arrivals);
    });
    if constexpr (Shared::reduces_dq) dismiss_reducers();
  }

  ATTNJIT_INLINE void dismiss_reducers() {
    ATTNJIT_NO_UNROLL
    for (u32 step = queries_.position(); step != queries_.position() + reducer_warps; ++step) {
      storage_.destination_ring(step).wait_for_room();
      if (lane_index() == 0) send_destination(step, {});
    }
  }

  const HopperBackwardParams& maps_;
  const BackwardParams& params_;
  Shared& storage_;
  typename Shared::KeyCursor keys_;
  typename Shared::QueryCursor queries_;
};

}  // namespace attnjit::device::hopper
