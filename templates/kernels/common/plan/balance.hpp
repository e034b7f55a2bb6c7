// Decides how finely to cut a batch, by estimating its time under a limit on the cost of a piece.
// CTAs draw the dearest pieces first, so small ones fill the gaps, and large ones go in waves.
#pragma once

#include "attention/schedule/chunks.hpp"
#include "attention/schedule/tiling.hpp"

namespace attnjit::device {

/// As much of a Cut as it takes to judge it.
struct Outline {
  int parts;
  PowerOfTwo unit_blocks;
  float longest_piece;  ///< Its cost.
};

/// What one sequence asks of the GPU. Costs are in the unit of `Costs`.
struct Work {
  BlockList blocks;  ///< Those that any of its queries sees.
  int tiles;
  int last_blocks;  ///< Of its last tile, which is about the longest.
  float mean_blocks;
  float block_cost;
  float rows;  ///< Its queries times the heads.

  /// `Traits` must have blocks of one key.
  template <class Traits>
  ATTNJIT_INLINE static Work of(const ForwardParams& params, const Sequence& sequence) {
    const PlanParams& plan = params.schedule.plan;
    const Tiling<Traits> tiling(params);
    const int queries = params.packing.queries;
    const int m_blocks = tiling.m_blocks(sequence.q_rows);
    const auto keys = [&](int begin, int end) { return tiling.blocks(sequence, {begin, end}); };
    const int first = ceil_div(keys(0, queries).count, plan.block_keys);
    const int last =
        ceil_div(keys(max(sequence.q_len - queries, 0), sequence.q_len).count, plan.block_keys);
    // Tiles that go through the same keys share the time that reading them takes.
    const int sharers = max(m_blocks * params.packs_per_kv_head.value, 1);
    const BlockList all = coarsened(keys(0, sequence.q_len), plan.block_keys);
    return {all,
            m_blocks * tiling.packs(),
            m_blocks == 1 ? all.count : last,
            0.5F * (as_float(first) + as_float(last)),
            max(plan.costs.read * reciprocal(as_float(sharers)), 1.F),
            m_blocks == 0 ? 0 : as_float(sequence.q_rows) * as_float(params.heads.value)};
  }

  ATTNJIT_INLINE float longest_tile() const {
    return tiles == 0 ? 0 : as_float(last_blocks) * block_cost;
  }

  ATTNJIT_INLINE float cost(int parts, const Costs& costs) const {
    return as_float(tiles) * fma(mean_blocks, block_cost, as_float(parts) * costs.start);
  }

  /// The coarsest cut whose pieces cost at most `limit`, or else the finest that there is. It is
  /// tried for many limits, so it divides no integers.
  ATTNJIT_INLINE Outline outline(float limit, const ScheduleParams& schedule) const {
    const float most = max(limit * reciprocal(block_cost), 1.F);
    if (tiles == 0 || most >= as_float(last_blocks)) return {1, {0}, longest_tile()};
    if (schedule.batch_invariant) {
      PowerOfTwo unit = schedule.chunk_blocks;
      ATTNJIT_UNROLL
      for (int level = 1; level < merge_levels; ++level)
        unit.exponent += as_float(unit.value() * merge_radix) <= most ? merge_radix_bits : 0;
      return {coarsened(blocks, unit).count, unit,
              as_float(min(unit.value(), last_blocks)) * block_cost};
    }
    const auto count_runs = [&](int length) {
      return static_cast<int>(fma(as_float(blocks.count) - 0.5F, reciprocal(as_float(length)), 1));
    };
    const int parts = min(count_runs(static_cast<int>(most)), blocks.count);
    return {parts, {0}, as_float(count_runs(parts)) * block_cost};
  }

  ATTNJIT_INLINE Cut cut(const Outline& outline) const {
    if (outline.unit_blocks.exponent == 0) return cut_into(outline.parts, blocks);
    return {coarsened(blocks, outline.unit_blocks), outline.unit_blocks, outline.parts, 1, 0, 0};
  }
};

/// The sums over a batch's sequences under one limit.
struct Estimate {
  float cost = 0;
  float longest = 0;
  float large_pieces = 0;  ///< Those of more than half of the limit.
  float large_cost = 0;
  float partial_rows = 0;

  ATTNJIT_INLINE void add(const Work& work, float limit, const ScheduleParams& schedule) {
    const Costs& costs = schedule.plan.costs;
    const Outline cut = work.outline(limit, schedule);
    const float pieces = as_float(work.tiles) * as_float(cut.parts);
    const float rows = cut.parts == 1 ? 0 : work.rows * as_float(cut.parts);
    const float writing = rows * costs.partial_row;
    const float own_cost = work.cost(cut.parts, costs) + writing;
    const float piece = cut.longest_piece;
    // The tiles of a new causal prompt have all sizes, so they make no waves.
    const bool large = 2 * piece > limit && 4 * work.mean_blocks > 3 * as_float(work.last_blocks);
    add({own_cost, piece + writing * reciprocal(max(pieces, 1.F)), large ? pieces : 0,
         large ? own_cost : 0, rows});
  }

  ATTNJIT_INLINE void add(const Estimate& other) {
    cost += other.cost;
    longest = max(longest, other.longest);
    large_pieces += other.large_pieces;
    large_cost += other.large_cost;
    partial_rows += other.partial_rows;
  }

  /// Infinite if the partial results do not fit the workspace.
  ATTNJIT_INLINE float time(const PlanParams& plan) const {
    if (partial_rows > as_float(plan.max_partial_rows)) return infinity;
    const float per_worker = reciprocal(as_float(plan.workers));
    const int waves = static_cast<int>(fma(large_pieces - 0.5F, per_worker, 1));
    const float in_waves = as_float(waves) * large_cost * reciprocal(max(large_pieces, 1.F));
    const float merging = fma(partial_rows * per_worker, plan.costs.partial_row, plan.costs.start);
    return max(max(cost * per_worker, in_waves), longest + plan.costs.start) +
           (partial_rows > 0 ? merging : 0);
  }
};

inline constexpr int candidate_limits = 32;

/// The first candidate leaves every tile whole. The others fall from one and a half times a CTA's
/// fair share to a fifth of it, in steps fine enough to find a cut that just fills a wave.
ATTNJIT_INLINE float candidate_limit(int index, float share, float longest_tile) {
  const float whole = 1.01F * longest_tile;
  const float limit = max(1.5F * share, 8.F) * exp2(-0.097F * as_float(index - 1));
  return index == 0 || limit > whole ? whole : limit;
}

}  // namespace attnjit::device
