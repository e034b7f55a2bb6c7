// The backward main loop in which the two consumer warpgroups meet in each step, to share dS. Each
// piece of arithmetic runs under a product that does not need it: P's exponentials under dP, dS
// under dV, and the writing of dQ under dK. Starting dK before they meet is no faster.
#pragma once

#include "kernels/hopper/backward/key_block.hpp"

namespace attnjit::device::hopper {

template <class Traits>
class LockstepLoop : public HalvedKeyBlock<Traits> {
  using Base = HalvedKeyBlock<Traits>;
  using Base::d_k_, Base::d_v_, Base::keys_, Base::products_, Base::queries_;
  using Shared = typename Base::Shared;
  using Rounded = typename Base::Products::Rounded;
  using Scores = typename Base::Products::ScoreLayout;
  using DkWgmma = typename Traits::DkWgmma;
  using DvWgmma = typename Traits::DvWgmma;

 public:
  using Base::Base;

  ATTNJIT_INLINE void run(int steps) {
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) step(index == 0);
    if constexpr (Traits::overlaps_steps) finish_step<0>(steps > 0);
  }

 private:
  /// A load from shared memory queues behind the products that were started before it. So the LSE
  /// and the deltas are each loaded before the product under which they are used.
  ATTNJIT_INLINE void step(bool first) {
    const auto& note = this->wait_for_queries();
    const auto& keys = keys_.front();
    const auto& queries = queries_.front();
    const bool at_edge = note.at_edge;
    auto& shared = this->storage_.d_s_and_p[queries_.stage()];
    auto& shared_d_s = shared[0];
    auto& shared_p = shared[Shared::shares_p ? 1 : 0];

    Fragment<Scores> p;
    Fragment<Scores> d_p;
    products_.template start_scores<Traits::head_dim>(p, keys.qk, queries.qk);  // S^T = K Q^T
    if (Traits::overlaps_steps && !first) finish_step<1>(true);
    const auto lse_log2 = by_row<Scores, Traits::loads_ahead>(note.lse_log2);
    products_.template start_scores<Traits::v_head_dim>(d_p, keys.pv, queries.pv);  // dP^T = V dO^T
    ScoreGradient<Traits, Scores> gradient(this->params_, note.visit.tile, note.visit.step,
                                           note.dropout_stream);
    wgmma_wait<1>(p.values);
    gradient.recompute_p(p, at_edge, lse_log2);

    const auto start_dv = [&](const Rounded& kept_p) {  // dV += P^T dO
      products_.template start_dkv<DvWgmma>(d_v_, kept_p, queries.pv, &shared_p);
    };
    const auto deltas = by_row<Scores, Traits::loads_ahead>(note.deltas);
    const Rounded kept_p(gradient.kept(p));
    if constexpr (Shared::shares_p) products_.share(kept_p, shared_p);
    if constexpr (Traits::early_dv) start_dv(kept_p);
    wgmma_wait<Traits::early_dv ? 1 : 0>(d_p.values);
    gradient.to_d_s(p, d_p, deltas, true);  // dS = P (dP - delta)
    const Rounded d_s(d_p);
    products_.share(d_s, shared_d_s);
    fence_async_proxy();
    if constexpr (!Traits::early_dv && !Shared::shares_p) start_dv(kept_p);
    sync_consumers();

    Fragment<DqLayout<Traits>> d_q;
    products_.start_dq(d_q, shared_d_s, keys.qk);  // dQ = dS K, over this block's keys
    if constexpr (Shared::shares_p) start_dv(kept_p);
    products_.template start_dkv<DkWgmma>(d_k_, d_s, queries.qk, &shared_d_s);  // dK += dS^T Q
    const auto dq_writer = this->dq_writer(queries_.position());
    dq_writer.await();
    wgmma_wait<Shared::shares_p ? 2 : 1>(d_q.values);
    dq_writer.write(d_q);
    dq_writer.publish();
    queries_.advance();
    if constexpr (!Traits::overlaps_steps) finish_step<0>(true);
  }

  /// Waits for dK and dV, and frees the queries of the step before, if there `was_one`.
  template <int LaterProducts>
  ATTNJIT_INLINE void finish_step(bool was_one) {
    wgmma_wait<LaterProducts>(d_k_.values);
    pin(d_v_.values);
    if (was_one) this->storage_.query_ring(queries_.position() - 1).pop();
  }
};

}  // namespace attnjit::device::hopper
