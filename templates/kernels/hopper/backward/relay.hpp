// The backward main loop for wide heads, where dK or dV alone fills a warpgroup's registers. The
// first warpgroup makes P and sums dV. It passes P on to the second, which makes dS and sums dK.
// Each works out its scores under the other's products.
//
// With only 64 keys in a block, adding to dQ would take longer than all else. So dS goes to the
// workspace, for dq_product.hpp.
#pragma once

#include "kernels/hopper/backward/key_block.hpp"
#include "kernels/hopper/backward/stored_tile.hpp"

namespace attnjit::device::hopper {

template <class Traits, bool SumsDv>
class RelayLoop : public KeyBlock<Traits> {
  using Base = KeyBlock<Traits>;
  using Base::keys_, Base::products_, Base::queries_;
  using Rounded = typename Base::Products::Rounded;
  using Scores = typename Base::Products::ScoreLayout;

  // The slopes of the score function are multiplied into P where they can be, and otherwise follow
  // it. A mod's would spoil the sign that marks dropout. The gradients of a bias and of a mod's
  // inputs are taken on the way, and the latter need the mod's scores in place of its slope.
  static constexpr bool passes_mod =
      Traits::mod_gradients || (Traits::score_mod && Traits::dropout);
  static constexpr bool passes_softcap =
      Traits::softcap && (Traits::biased || Traits::mod_gradients);
  static constexpr u32 passed_in_step = 1 + (passes_mod ? 1 : 0) + (passes_softcap ? 1 : 0);

 public:
  using Base::Base;

  ATTNJIT_INLINE void start() {
    sums_.clear();
    this->clear_unused_keys();
  }

  ATTNJIT_INLINE void run(int steps) {
    if (steps == 0) return;
    ATTNJIT_NO_UNROLL
    for (int index = 0; index < steps; ++index) {
      if constexpr (SumsDv) dv_step(index == 0);
      if constexpr (!SumsDv) dk_step(index == 0);
    }
    wgmma_wait<0>(sums_.values);
    if constexpr (SumsDv) free_d_out(queries_.position() - 1);
    if constexpr (!SumsDv) free_q(queries_.position() - 1);
  }

  ATTNJIT_INLINE void finish() {
    const auto writer = this->free_keys();
    if constexpr (SumsDv) writer.write_d_v(sums_);
    if constexpr (!SumsDv) writer.write_d_k(sums_);
  }

 private:
  ATTNJIT_INLINE void dv_step(bool first) {
    const auto& note = this->wait_for_queries();
    const auto& queries = queries_.front();
    const bool at_edge = note.at_edge;
    const u32 now = queries_.position();

    Fragment<Scores> p;  // S^T = K Q^T
    products_.template start_scores<Traits::head_dim>(p, keys_.front().qk, queries.qk);
    wgmma_wait<1>(sums_.values);
    if (!first) free_d_out(now - 1);
    const auto lse_log2 = by_row<Scores, Traits::loads_ahead>(note.lse_log2);
    ScoreGradient<Traits, Scores> gradient(this->params_, note.visit.tile, note.visit.step,
                                           note.dropout_stream);
    wgmma_wait<0>(p.values);
    gradient.recompute_p(p, at_edge, lse_log2);
    const Rounded kept_p(gradient.kept(p));
    pass_on_with_slopes(p, gradient.slopes(), now * passed_in_step);
    queries_.pop();
    products_.template start_dkv<typename Traits::DvWgmma>(sums_, kept_p, queries.pv);  // += P^T dO
  }

  ATTNJIT_INLINE void dk_step(bool first) {
    const auto& note = this->wait_for_queries();
    const auto& queries = queries_.front();
    const u32 now = queries_.position();

    Fragment<Scores> d_p;  // dP^T = V dO^T
    products_.template start_scores<Traits::v_head_dim>(d_p, keys_.front().pv, queries.pv);
    wgmma_wait<1>(sums_.values);
    if (!first) free_q(now - 1);
    const auto deltas = by_row<Scores, Traits::loads_ahead>(note.deltas);
    wgmma_wait<0>(d_p.values);
    free_d_out(now);
    u32 place = now * passed_in_step;
    const Fragment<Scores> p = take_over(place);
    ATTNJIT_UNROLL
    for (int r = 0; r < Scores::rows; ++r) {  // dS = P (dP - delta)
      const float delta = deltas(r);
      d_p.for_row(r, [&](float& gradient, int j) {
        gradient = softmax_gradient<Traits>(this->params_.forward, p(r, j), gradient, delta);
      });
    }
    take_back_to_product(note.visit, d_p, place);
    const Rounded d_s(d_p);
    free_passed(place);
    write_stored_tile(note.d_s, d_s.words);
    products_.template start_dkv<typename Traits::DkWgmma>(sums_, d_s, queries.qk);  // += dS^T Q
    queries_.advance();
  }

  ATTNJIT_INLINE void pass_on_with_slopes(Fragment<Scores>& p, ScoreSlopes<Scores> slopes,
                                          u32 place) {
    ATTNJIT_UNROLL
    for (int i = 0; i < p.size; ++i) {
      if constexpr (Traits::score_mod && !Traits::mod_gradients) {
        // At a hidden score the derivative may be anything.
        if (p.values[i] == 0) slopes.score_mod.values[i] = 0;
        if (!passes_mod) p.values[i] *= slopes.score_mod.values[i];
      }
    }
    if constexpr (!passes_softcap) slopes.template back_to_product<Traits>(p);
    pass_on(p, place);
    if constexpr (passes_mod) pass_on(slopes.score_mod, ++place);
    if constexpr (passes_softcap) pass_on(slopes.softcap, ++place);
  }

  /// Takes dS back through what is left of the score function. `place` ends at the last one read.
  ATTNJIT_INLINE void take_back_to_product(const Visit& visit, Fragment<Scores>& d_s, u32& place) {
    const auto take_next = [&] {
      free_passed(place);
      return take_over(++place);
    };
    const auto multiply_by = [&](const Fragment<Scores>& slopes) {
      ATTNJIT_UNROLL
      for (int i = 0; i < d_s.size; ++i) d_s.values[i] *= slopes.values[i];
    };
    if constexpr (Traits::mod_gradients) {
      const Fragment<Scores> scores = take_next();
      const ModGradient<Traits, Scores> mod(this->params_, visit.tile, visit.step.block, scores);
      mod.add_to_inputs(d_s);
      mod.back_to_scores(d_s);
    } else if constexpr (passes_mod) {
      multiply_by(take_next());
    }
    add_to_d_bias<Traits>(this->params_, visit.tile, visit.step.block, d_s);
    if constexpr (passes_softcap) multiply_by(take_next());
  }

  /// Steps count from the kernel's start, as do the places of what is passed on.
  ATTNJIT_INLINE void free_q(u32 step) { this->storage_.query_ring(step).release(); }
  ATTNJIT_INLINE void free_d_out(u32 step) {
    if (lane_index() == 0)
      this->storage_.d_out_free[this->storage_.query_ring(step).stage()].arrive();
  }

  /// P is passed unrounded, since rounding it twice would add a fifth to the error of dQ and dK.
  ATTNJIT_INLINE void pass_on(const Fragment<Scores>& p, u32 place) {
    auto ring = this->storage_.score_ring(place);
    auto& pieces = ring.wait_for_room();
    ATTNJIT_UNROLL
    for (int i = 0; i < p.size; i += 4)
      pieces[i / 4][own_column()] = {p.values[i], p.values[i + 1], p.values[i + 2],
                                     p.values[i + 3]};
    sync_warp();
    ring.publish();
  }

  ATTNJIT_INLINE Fragment<Scores> take_over(u32 place) {
    auto ring = this->storage_.score_ring(place);
    const auto& pieces = ring.wait();
    Fragment<Scores> p;
    ATTNJIT_UNROLL
    for (int i = 0; i < p.size; i += 4) {
      const float4 four = pieces[i / 4][own_column()];
      p.values[i] = four.x, p.values[i + 1] = four.y, p.values[i + 2] = four.z,
      p.values[i + 3] = four.w;
    }
    return p;
  }

  ATTNJIT_INLINE void free_passed(u32 place) {
    sync_warp();
    this->storage_.score_ring(place).release();
  }

  ATTNJIT_INLINE static int own_column() { return thread_index() % warpgroup_threads; }

  Choose<SumsDv, typename Base::Dv, typename Base::Dk> sums_;
};

}  // namespace attnjit::device::hopper
