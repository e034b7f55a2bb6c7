// The backward main loop in which the two consumer warpgroups never meet. Each owns 64 keys, but dQ
// sums over all 128, so each step makes the dQ of the step before, whose dS both have long shared.
// They then drift apart, or with ping-pong are kept apart, and one's arithmetic runs under the
// other's products.
//
// dQ is computed transposed, in chunks of 64 columns, so a tile may have any multiple of 16 rows.
#pragma once

#include "kernels/hopper/backward/key_block.hpp"
#include "kernels/hopper/ping_pong.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class StaggeredLoop : public HalvedKeyBlock<Traits> {
  using Base = HalvedKeyBlock<Traits>;
  using Base::d_k_, Base::d_v_, Base::keys_, Base::products_, Base::queries_;
  using Rounded = typename Base::Products::Rounded;
  using Scores = typename Base::Products::ScoreLayout;
  using DqChunk = Fragment<WgmmaLayout<Traits::tile_rows>>;
  static constexpr int dq_chunks = Traits::tile_columns / wgmma_rows;
  static_assert(dq_chunks == 2 || dq_chunks == 3);

 public:
  ATTNJIT_INLINE StaggeredLoop(const BackwardParams& params, BackwardStorage<Traits>& storage,
                               int warp)
      : Base(params, storage, warp), ping_pong_(products_.warpgroup()) {}

  ATTNJIT_INLINE void run(int steps) {
    if (steps == 0) return;
    step<true>();
    ATTNJIT_NO_UNROLL
    for (int index = 1; index < steps; ++index) step<false>();
    const u32 last = queries_.position() - 1;
    DqChunk d_q;
    start_dq(d_q, last);
    write_dq<0>(d_q, last);
    finish_dq(last);
  }

 private:
  template <bool First>
  ATTNJIT_INLINE void step() {
    const auto& note = this->wait_for_queries();
    const auto& keys = keys_.front();
    const auto& queries = queries_.front();
    const bool at_edge = note.at_edge;
    const u32 now = queries_.position();

    Fragment<Scores> p;
    Fragment<Scores> d_p;
    const auto start_dp = [&] {  // dP^T = V dO^T
      products_.template start_scores<Traits::v_head_dim>(d_p, keys.pv, queries.pv);
    };
    ping_pong_.wait();
    products_.template start_scores<Traits::head_dim>(p, keys.qk, queries.qk);  // S^T = K Q^T
    const auto lse_log2 = by_row<Scores, Traits::loads_ahead>(note.lse_log2);
    if constexpr (Traits::early_dp) start_dp();
    ScoreGradient<Traits, Scores> gradient(this->params_, note.visit.tile, note.visit.step,
                                           note.dropout_stream);
    wgmma_wait<Traits::early_dp ? 1 : 0>(p.values);
    gradient.recompute_p(p, at_edge, lse_log2);
    if constexpr (!Traits::early_dp) {
      pin(p.values);
      start_dp();
    }

    const auto deltas = by_row<Scores, Traits::loads_ahead>(note.deltas);
    wgmma_wait<0>(d_p.values);
    ping_pong_.pass();
    gradient.to_d_s(p, d_p, deltas, true);  // dS = P (dP - delta)
    const Rounded kept_p(gradient.kept(p));
    const Rounded d_s(d_p);
    auto shared_d_s = this->storage_.score_ring(now);
    products_.share_transposed(d_s, shared_d_s.wait_for_room()[0]);
    products_.template start_dkv<typename Traits::DvWgmma>(d_v_, kept_p, queries.pv);  // += P^T dO
    fence_async_proxy();
    sync_warp();
    shared_d_s.publish();

    DqChunk d_q;
    if constexpr (!First) {
      start_dq(d_q, now - 1);
      wgmma_wait<1>(d_v_.values);
    }
    products_.template start_dkv<typename Traits::DkWgmma>(d_k_, d_s, queries.qk);  // += dS^T Q
    if constexpr (!First) write_dq<1>(d_q, now - 1);
    wgmma_wait<0>(d_k_.values);
    pin(d_v_.values);
    queries_.pop();
    if constexpr (!First) finish_dq(now - 1);
  }

  /// dQ^T = K^T dS^T, for this warpgroup's own chunk. Steps count from the kernel's start.
  ATTNJIT_INLINE void start_dq(DqChunk& d_q, u32 step) {
    const auto& d_s = this->storage_.score_ring(step).wait()[0];
    products_.start_transposed_dq(d_q, d_s, keys_.front().qk, products_.warpgroup());
  }

  template <int LaterProducts>
  ATTNJIT_INLINE void write_dq(DqChunk& d_q, u32 step) {
    this->dq_writer(step).await();
    wgmma_wait<LaterProducts>(d_q.values);
    this->dq_writer(step).write_chunk(d_q, products_.warpgroup());
    if constexpr (dq_chunks == 2) release_dq(step);
  }

  /// The warpgroups take a third chunk in turn.
  ATTNJIT_INLINE void finish_dq(u32 step) {
    if constexpr (dq_chunks == 3) {
      if (uniform(step % 2 == products_.warpgroup())) {
        DqChunk d_q;
        const auto& d_s = this->storage_.score_ring(step).front()[0];
        products_.start_transposed_dq(d_q, d_s, keys_.front().qk, 2);
        wgmma_wait<0>(d_q.values);
        this->dq_writer(step).write_chunk(d_q, 2);
      }
      release_dq(step);
    }
  }

  ATTNJIT_INLINE void release_dq(u32 step) {
    this->dq_writer(step).publish();
    this->storage_.score_ring(step).pop();
  }

  PingPong<Traits, /*Constant=*/true> ping_pong_;
};

}  // namespace attnjit::device::hopper
