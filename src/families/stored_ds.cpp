#include "families/stored_ds.hpp"

#include "core/maths.hpp"
#include "families/split_sums.hpp"

namespace attnjit {
namespace {

using device::ceil_div;

/// The most blocks of keys that visit a tile of queries.
int slab_blocks(const Call& call, const Traits& backward, Rounds rounds = {}) {
  const int all =
      ceil_div(std::min<int>(call.k.shape[row_axis], rounds.max_keys), backward.block_keys);
  const Spec& spec = call.spec;
  if (spec.mask != MaskKind::window || spec.tree_mask || spec.bidirectional_ranges) return all;
  const std::int64_t keys = band_width(call.mask) + backward.tile_rows;
  return static_cast<int>(std::min<std::int64_t>(keys / backward.block_keys + 2, all));
}

std::int64_t head_slabs(const Call& call, const Traits& backward, int turns) {
  return cut_backward_tiles(call, turns * backward.tile_rows).count / call.heads();
}

std::size_t kv_head_bytes(const Call& call, const Traits& backward, Rounds rounds = {}) {
  const double bytes = static_cast<double>(head_slabs(call, backward, rounds.turns)) *
                       call.group() * slab_blocks(call, backward, rounds) *
                       device::stored_d_s_bytes;
  return static_cast<std::size_t>(std::min(bytes, 0x1p60));
}

std::optional<Rounds> fit_rounds(const Call& call, const Traits& backward, std::size_t room,
                                 int max_keys) {
  Rounds rounds{.kv_heads = 1, .max_keys = max_keys};
  const std::size_t whole = kv_head_bytes(call, backward, rounds);
  if (whole <= room) {
    const auto most = static_cast<int>(std::min<std::size_t>(room / whole, call.kv_heads()));
    rounds.kv_heads = ceil_div(call.kv_heads(), ceil_div(call.kv_heads(), most));
    return rounds;
  }
  const std::size_t max_turns =
      std::min(ceil_div(call.q.shape[row_axis], backward.tile_rows), 1 << 12);
  for (std::size_t turns = (whole + room - 1) / room; turns <= max_turns; ++turns) {
    rounds.turns = static_cast<int>(turns);
    if (kv_head_bytes(call, backward, rounds) <= room) return rounds;
  }
  return std::nullopt;
}

}  // namespace

/// A round needs a few pairs of tiles for each SM. At 16k keys the larger room gains a sixth, and
/// at 8k nothing.
std::size_t round_bytes(const Call& call, const Traits& backward) {
  constexpr std::size_t slabs = 512;
  const std::size_t bytes = slabs * slab_blocks(call, backward) * device::stored_d_s_bytes;
  return std::clamp<std::size_t>(bytes, 1 << 29, 1 << 30);
}

std::optional<Rounds> plan_rounds(const Call& call, const Traits& backward, std::size_t room) {
  if (call.q.empty() || call.k.empty()) return std::nullopt;
  const auto sure = fit_rounds(call, backward, room, View::max_extent);
  if (call.batch.max_k >= call.k.shape[row_axis]) return sure;
  const auto trusting = fit_rounds(call, backward, room, std::max(call.batch.max_k, 1));
  return trusting && (!sure || trusting->count(call) < sure->count(call)) ? trusting : sure;
}

/// Times count steps of one CTA, with the products of both kernels. They are from an H200.
bool do_rounds_pay(const Call& call, const Traits& backward, Rounds rounds) {
  constexpr double dq_share = 0.18;
  constexpr double adding_step_time = 1.55;
  constexpr double round_time = 12;  // For the launches, and the SMs that end early.
  constexpr double turn_time = 5;    // To load a block of keys, and add to its dK and dV in fp32.

  const double sms = family_of(backward).backward_slots(backward.target).ctas;
  const auto key_tiles = static_cast<double>(count_key_tiles(call, backward.block_keys));
  const double steps =
      key_tiles * call.group() *
      ceil_div(static_cast<int>(mean_queries_met(call, backward.block_keys)), backward.tile_rows);
  const double streamed = steps / std::min(sms, key_tiles);
  const int count = rounds.count(call);
  // One CTA makes a pair of tiles of dQ, however many keys they have.
  const int longest =
      std::min(slab_blocks(call, backward), ceil_div(call.batch.max_k, backward.block_keys));
  const double dq_time = dq_share * std::max(steps / sms, 2.0 * longest * count);
  const double time = (1 - dq_share) * streamed + dq_time + (count - 1) * round_time +
                      (rounds.turns > 1 ? rounds.turns : 0) * turn_time * key_tiles / sms;
  return time < adding_step_time * streamed + 3;
}

std::size_t stored_ds_bytes(const Call& call, const Traits& backward, Rounds rounds) {
  return cache_line_bytes + rounds.kv_heads * kv_head_bytes(call, backward, rounds);
}

std::size_t max_stored_ds_bytes(const Call& call, const Traits& backward) {
  const std::size_t room = round_bytes(call, backward);
  const std::size_t one = std::min(kv_head_bytes(call, backward), room);
  return cache_line_bytes + std::min(call.kv_heads() * one, room);
}

device::Round whole_round(const Call& call, Rounds rounds) {
  device::Round round{};
  round.kv_heads = call.kv_heads();
  round.min_keys = rounds.min_keys;
  round.max_keys = rounds.max_keys;
  return round;
}

device::Round pack_round(const Dispatch& dispatch, char* d_s) {
  const Call& call = dispatch.job.call;
  const Traits& traits = dispatch.pass.traits;
  const auto [kv_heads, turns, min_keys, max_keys] = dispatch.pass.rounds;
  const int first = dispatch.round / turns * kv_heads;
  return {.first_kv_head = first,
          .kv_heads = std::min(kv_heads, call.kv_heads() - first),
          .min_keys = min_keys,
          .max_keys = max_keys,
          .turns = device::Divisor::of(turns),
          .turn = dispatch.round % turns,
          .turn_queries = device::Divisor::of(turns * traits.tile_rows),
          .d_s = next_cache_line(d_s),
          .head_slabs = static_cast<int>(head_slabs(call, traits, turns)),
          .slab_blocks = slab_blocks(call, traits, dispatch.pass.rounds)};
}

}  // namespace attnjit
