#include "families/split_sums.hpp"

#include <cmath>

#include "families/params.hpp"
#include "families/stored_ds.hpp"

namespace attnjit {
namespace {

// Times count rows of Q: a CTA takes 1 to stream one of them past its keys. These are estimates,
// from the bytes that move.
constexpr double whole_tile_time = 100;  ///< To load the keys, and to write dK and dV.
constexpr double piece_time = 300;       ///< The same in fp32, and to read them back.
constexpr double launch_time = 150;
constexpr double min_gain = 1.2;

constexpr int min_piece_rows = 512;
constexpr int max_parts = 64;

/// Tensor cores round each addition towards 0, so a sum shrinks by about 2^-28 for each of its
/// terms. These lengths keep that to a quarter of the dtype's own rounding.
int max_sum_rows(DType dtype) { return dtype == DType::fp16 ? 1 << 15 : 1 << 18; }

/// The most that a split may take in order to fill the GPU.
std::size_t room_for_parts(const Call& call) {
  constexpr std::size_t several_waves = 96 << 20;
  return std::min(4 * sizeof(float) * call.total_rows() * call.spec.head_dim, several_waves);
}

/// The most queries of one head that a block of keys meets.
std::int64_t queries_in_band(const Call& call, int block_keys) {
  const Masking& mask = call.mask;
  const auto queries = std::min<std::int64_t>(call.batch.max_q, band_width(mask) + block_keys);
  return mask.causal && !mask.offset ? std::min<std::int64_t>(queries, call.batch.max_k) : queries;
}

/// Under a causal mask the blocks' work falls evenly to nothing, unless a window levels it.
bool has_falling_work(const Call& call, std::int64_t queries_in_band) {
  return call.mask.causal && 2 * queries_in_band > call.batch.max_k;
}

std::int64_t count_round_tiles(const Call& call, const Traits& backward, Rounds rounds) {
  return count_key_tiles(call, backward.block_keys) / call.kv_heads() * rounds.kv_heads_of(call);
}

/// The parts that end the call soonest, or 0 if no split gains enough.
int count_filling_parts(const Call& call, const Traits& backward, Rounds rounds,
                        std::int64_t queries) {
  const BackwardSlots slots = family_of(backward).backward_slots(backward.target);
  const auto longest = static_cast<double>(queries * call.group()) / rounds.turns;
  const bool falls = has_falling_work(call, queries);
  const bool in_waves = slots.are_exact && !falls && !call.batch.q_starts.given();
  const double waves = static_cast<double>(count_round_tiles(call, backward, rounds)) / slots.ctas;
  const auto time_of = [&](int parts, double fixed) {
    const double dearest = longest / parts + fixed;
    if (in_waves) return std::ceil(waves * parts) * dearest;
    return std::max(dearest, waves * parts * (longest / parts / (falls ? 2 : 1) + fixed));
  };
  int best = 0;
  double best_time =
      rounds.turns > 1 ? time_of(1, piece_time) : time_of(1, whole_tile_time) / min_gain;
  for (int parts = 2; parts <= max_parts && longest >= parts * min_piece_rows &&
                      partial_dkv_bytes(call, parts, rounds) <= room_for_parts(call);
       ++parts) {
    if (const double time = time_of(parts, piece_time) + launch_time; time < best_time) {
      best = parts;
      best_time = time;
    }
  }
  return best;
}

}  // namespace

std::int64_t band_width(const Masking& mask) {
  std::int64_t width = View::max_extent;
  if (mask.left >= 0 && mask.right >= 0) width = std::int64_t{mask.left} + mask.right;
  return mask.chunk > 0 ? std::min<std::int64_t>(width, mask.chunk) : width;
}

std::int64_t mean_queries_met(const Call& call, int block_keys) {
  const std::int64_t most = queries_in_band(call, block_keys);
  // A ragged batch of no sequences may still have rows of padding.
  const std::int64_t mean = std::min(most, call.total_queries() / std::max(call.batch.size, 1));
  return mean / (has_falling_work(call, most) ? 2 : 1);
}

std::optional<Traits> with_split_sums(const Traits& backward) {
  if (family_of(backward).backward_slots(backward.target).ctas == 0) return std::nullopt;
  // Those serve only batches of many short sequences.
  if (backward.one_block && backward.spec.layout != Layout::dense) return std::nullopt;
  Traits split = backward;
  split.max_sum_steps = max_sum_rows(backward.spec.dtype) / backward.tile_rows;
  return split;
}

int count_sum_parts(const Call& call, const Traits& backward, Rounds rounds) {
  if (call.q.empty() || call.k.empty()) return 0;
  const std::int64_t queries = queries_in_band(call, backward.block_keys);
  if (const int parts = count_filling_parts(call, backward, rounds, queries); parts > 0)
    return parts;
  const bool leaves_band = call.spec.mask == MaskKind::prefix || call.spec.bidirectional_ranges;
  const std::int64_t most = leaves_band ? call.batch.max_q : queries;
  return rounds.turns > 1 || most * call.group() > max_sum_rows(call.spec.dtype) ? 1 : 0;
}

std::int64_t count_key_pieces(const Call& call, const Pass& pass) {
  return count_round_tiles(call, pass.traits, pass.rounds) * std::max(pass.sum_parts, 1);
}

std::size_t partial_dkv_bytes(const Call& call, int parts, Rounds rounds) {
  const auto [batches, rows, heads, columns] = call.k.shape;
  return sizeof(float) * parts * batches * rows * rounds.kv_heads_of(call) *
         (columns + call.spec.v_head_dim);
}

std::size_t max_partial_dkv_bytes(const Call& call, const Traits& backward) {
  if (!backward.splits_sums()) return 0;
  const bool may_fill = std::int64_t{call.batch.max_q} * call.group() / 2 >= min_piece_rows;
  const Rounds rounds =
      backward.stores_ds
          ? plan_rounds(call, backward, round_bytes(call, backward)).value_or(Rounds{})
          : Rounds{};
  return std::max(may_fill ? room_for_parts(call) : 0,
                  partial_dkv_bytes(call, count_sum_parts(call, backward, rounds), rounds));
}

device::BackwardParams& pack_backward_step(const Dispatch& dispatch) {
  device::BackwardParams& params = dispatch.arguments.params;
  params.forward.trace = dispatch.trace();
  const int parts = dispatch.pass.sum_parts;
  if (parts == 0) return params;
  char* free = dispatch.workspace;
  const auto take_like = [&](const View& like) {
    auto shape = like.shape;
    shape[batch_axis] *= parts;
    shape[head_axis] = dispatch.pass.rounds.kv_heads_of(dispatch.job.call);
    const View partials = workspace_view(free, DType::fp32, shape);
    free += partials.end_byte;
    return tensor_ref(partials);
  };
  params.split = {device::Divisor::of(parts), take_like(dispatch.job.call.k),
                  take_like(dispatch.job.call.v)};
  return params;
}

}  // namespace attnjit
