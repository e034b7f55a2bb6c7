// The shared memory of the Hopper backward kernel.
#pragma once

#include "arch/sm90/shared_tile.hpp"
#include "attention/backward/query_iterator.hpp"
#include "kernels/backward/partial_dkv.hpp"
#include "kernels/hopper/backward/layout.hpp"
#include "kernels/hopper/pipeline.hpp"

namespace attnjit::device::hopper {

/// What the consumers need to know of the block that they hold.
struct KeyNote {
  KeyTile tile;
  int steps;
  Stretch stretch;  ///< Set only in a kernel that splits its sums.
};

/// Where a step's partial dQ goes.
struct Destination {
  float* dq_accum;  ///< Null after the last step.
  u32* semaphore;
  int rank;  ///< How many blocks of keys come earlier in a deterministic call.
};

/// The same where one block has all the keys: the tile's rows of dQ itself. Unlike `Rows` it has no
/// pointer to the tensor, so that the strides are read from the kernel's parameters.
struct DqRows {
  Origin first;
  int head;
  int count;
};

/// What the other warps need to know of a tile of queries.
template <int Rows>
struct alignas(16) QueryNote {
  float lse_log2[Rows];
  float deltas[Rows];  ///< One copy brings both, as they lie in a record.
  Visit visit;
  bool at_edge;
  u32 dropout_stream;  ///< Its chain of 20 multiplications would hold the consumers up.
  char* d_s;           ///< Set only in a kernel that stores dS.
};

template <class Traits>
struct BackwardStorage {
  using Element = typename Traits::Element;
  static constexpr int rows = Traits::tile_rows;
  static constexpr int keys = Traits::block_keys;
  /// The stages of Q and dO. A third is no faster.
  static constexpr int stages = 2;
  /// A step's dQ outlives its queries, and so does its destination. With no reducers, that needs no
  /// barriers: a consumer has written a step's dQ before it frees the queries of two steps later.
  static constexpr int destination_stages = 4;
  /// A barrier gets one arrival for each TMA load: K and V; or Q, dO and the statistics.
  static constexpr int key_arrivals = 2;
  static constexpr int query_arrivals = 3;
  /// With only 64 keys, each warpgroup computes half of P but needs all of it.
  static constexpr bool shares_p = keys == wgmma_rows && !Traits::stores_ds;

  /// Whether partial dQs are added up, which takes the reducer warps.
  static constexpr bool reduces_dq = !Traits::stores_ds && !Traits::one_block;

  /// Q and dO, or K and V.
  template <int Rows>
  struct Pair {
    SharedTile<Element, Rows, Traits::tile_columns, 128, Traits::head_dim> qk;
    SharedTile<Element, Rows, Traits::value_columns, 128, Traits::v_head_dim> pv;

    /// All threads call this. Some products take whole chunks, so all the padding is cleared.
    ATTNJIT_INLINE void clear_padding() {
      qk.clear_padding(thread_index(), Traits::threads);
      pv.clear_padding(thread_index(), Traits::threads);
    }

    ATTNJIT_INLINE void prefetch_maps(const RowMaps& first, const RowMaps& second) const {
      qk.prefetch_maps(first);
      pv.prefetch_maps(second);
    }

    /// One lane calls this, which makes two arrivals on the barrier.
    ATTNJIT_INLINE void load(const RowMaps& first, const RowMaps& second, const int (&corner)[3],
                             Barrier& loaded) {
      qk.load_whole(first, corner, loaded);
      pv.load_whole(second, corner, loaded);
    }

    ATTNJIT_INLINE void prefetch(const RowMaps& first, const RowMaps& second,
                                 const int (&corner)[3]) const {
      qk.prefetch(first, corner);
      pv.prefetch(second, corner);
    }
  };

  using ScoreTile =
      Choose<Traits::staggered, SharedTile<Element, rows, keys>, SharedTile<Element, keys, rows>>;
  /// A lane's fragment, in pieces of four floats.
  using PassedP = float4[rows * keys / warpgroup_threads / 4][warpgroup_threads];
  using ScoreTiles = Choose<Traits::stores_ds, PassedP, ScoreTile[shares_p ? 2 : 1]>;
  using ScoreCursor = Cursor<ScoreTiles, 2>;
  using DestinationCursor = Cursor<Destination, destination_stages>;
  using KeyCursor = Cursor<Pair<keys>, Traits::key_stages>;
  using QueryCursor = Cursor<Pair<rows>, stages>;

  Pair<keys> key_slots[Traits::key_stages];
  Pair<rows> query_slots[stages];
  /// dS, and then P if it is shared; or only P, where dS is stored. Steps alternate between the two
  /// sets.
  ScoreTiles d_s_and_p[2];
  alignas(16) float staged_dq[Traits::stages_dq ? rows * round_up(Traits::head_dim, 64) : 4];
  QueryNote<rows> query_notes[stages];
  KeyNote key_notes[Traits::key_stages];
  Choose<Traits::one_block, DqRows, Destination> destinations[destination_stages];
  RingBarriers<Traits::key_stages> key_barriers;
  RingBarriers<stages> query_barriers;
  Barrier d_out_free[stages];  ///< Where dS is stored, dO is freed apart from Q, and sooner.
  RingBarriers<2> score_barriers;
  RingBarriers<destination_stages> destination_barriers;
  Barrier dq_written[destination_stages];
  Barrier dq_free;

  ATTNJIT_INLINE void init() {
    key_barriers.init(key_arrivals, consumer_warps);
    query_barriers.init(query_arrivals, consumer_warps);
    ATTNJIT_UNROLL
    for (Barrier& free : d_out_free) free.init(consumer_warps);
    constexpr int score_warps = Traits::stores_ds ? warpgroup_warps : consumer_warps;
    score_barriers.init(score_warps, score_warps);
    destination_barriers.init(1, 1);
    ATTNJIT_UNROLL
    for (Barrier& written : dq_written) written.init(consumer_warps);
    dq_free.init(1);
    publish_barriers();
  }

  ATTNJIT_INLINE KeyCursor key_ring() { return {key_slots, key_barriers}; }
  ATTNJIT_INLINE QueryCursor query_ring(u32 step = 0) {
    return {query_slots, query_barriers, step};
  }
  ATTNJIT_INLINE ScoreCursor score_ring(u32 step) { return {d_s_and_p, score_barriers, step}; }
  ATTNJIT_INLINE DestinationCursor destination_ring(u32 step) {
    return {destinations, destination_barriers, step};
  }
};

}  // namespace attnjit::device::hopper
