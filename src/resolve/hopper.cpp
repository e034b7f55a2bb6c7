// The tiles that the hopper family takes for a call.
#include "resolve/hopper.hpp"

namespace attnjit::hopper {
namespace {

constexpr int warpgroup_rows = 64;
constexpr int warpgroup_threads = 128;
constexpr int barrier_and_queue_bytes = 1024;
constexpr int shared_memory_bytes = 227 * 1024;
constexpr int widest_plain = 256;  // Columns of one wgmma, and of one warpgroup's registers.

/// Rows in shared memory are whole chunks of 64 columns.
int row_bytes(int columns) { return (columns + 63) / 64 * 128; }

int most_decode_queries(const Call& call) { return std::max(warpgroup_rows / call.group(), 4); }

/// The split schedule counts blocks in 32 bits.
bool has_countable_blocks(const Call& call, std::int64_t tiles) {
  return tiles <= View::max_extent / (call.batch.kv_capacity / 32 + 2);
}

/// Decode, or any call with long keys and too few tiles to fill half a GPU.
bool suits_split(const Call& call) {
  const Batch& batch = call.batch;
  const std::int64_t tiles = cut_tiles(call, warpgroup_rows).count;
  if (!has_countable_blocks(call, tiles)) return false;
  if (batch.max_q <= most_decode_queries(call)) return true;
  return tiles <= 128 && batch.max_k >= 2048 && batch.max_k / 8 >= batch.max_q;
}

bool has_plain_schedule(const Spec& spec) {
  return !draws_tiles(spec) && spec.mask <= MaskKind::causal;
}

/// Whether each score needs a load of its own, and so a register.
bool loads_for_scores(const Spec& spec) {
  const bool mod_has_tensors = std::ranges::any_of(
      spec.mods.inputs, [](const ModInputType& input) { return input.rank > 0; });
  return spec.bias || (spec.tree_mask && spec.alibi) ||
         (!spec.mods.score.empty() && mod_has_tensors);
}

/// As many as there are registers for, beside the scores, the weights and the output.
int mask_loads(const Spec& spec, const HopperPlan& plan) {
  const int masks =
      (spec.bit_mask ? 1 : 0) + (spec.bool_mask ? 1 : 0) + (spec.mods.mask.empty() ? 0 : 1);
  const int taken = plan.block_keys * 3 / 4 + std::min(spec.v_head_dim, widest_plain) / 2;
  if (taken > 160) return spec.mods.mask.empty() ? 2 : 1;
  return masks > 1 || spec.alibi || spec.tree_mask ? 2 : 8;
}

int stage_bytes(const Spec& spec, const HopperPlan& plan) {
  return plan.block_keys *
         (row_bytes(spec.head_dim) + (plan.values_in_keys ? 0 : row_bytes(spec.v_head_dim)));
}

int tile_rows(const HopperPlan& plan) { return (plan.wide ? 1 : plan.warpgroups) * warpgroup_rows; }

int shared_bytes(const Spec& spec, const HopperPlan& plan) {
  // 16-bit weights, and two factors for each thread.
  const int handover_bytes =
      plan.wide ? 2 * warpgroup_rows * plan.block_keys + 8 * warpgroup_threads : 0;
  return plan.q_stages * tile_rows(plan) * row_bytes(spec.head_dim) +
         plan.kv_stages * stage_bytes(spec, plan) + handover_bytes + barrier_and_queue_bytes;
}

/// 128 KB in flight saturate the memory. More is a little slower.
HopperPlan with_stages(const Spec& spec, HopperPlan plan) {
  const int room = (shared_memory_bytes - shared_bytes(spec, plan)) / stage_bytes(spec, plan);
  plan.kv_stages = std::min(room, std::clamp(128 * 1024 / stage_bytes(spec, plan), 2, 4));
  return plan;
}

Rule wide_rule(const Spec& spec, Shape shape, bool values_in_keys) {
  return {with_stages(spec, {.warpgroups = 2,
                             .block_keys = loads_for_scores(spec) ? 32 : 64,
                             .q_stages = 1,
                             .split = shape == Shape::split,
                             .wide = true,
                             .values_in_keys = values_in_keys}),
          "two warpgroups divide the output's columns, which are too many for one"};
}

Rule split_rule(const Spec& spec) {
  const int keys = (std::max(spec.head_dim, spec.v_head_dim) <= 128 ? 128 : 64) /
                   (loads_for_scores(spec) ? 2 : 1);
  return {with_stages(spec, {.warpgroups = 1,
                             .block_keys = keys,
                             .q_stages = spec.head_dim <= 192 ? 2 : 1,
                             .split = true}),
          "few queries are bound by memory, so their keys are split evenly over the GPU"};
}

/// The warpgroups divide what the block starts with: 3 x 168 or 4 x 128 registers a thread.
std::pair<int, int> divide_registers(const Spec& spec, const HopperPlan& plan) {
  if (plan.wide) return {72, 240};  // That leaves the second consumer 192.
  if (plan.warpgroups == 3) return {32, 160};
  if (has_plain_schedule(spec)) return {40, 232};
  return {56, 224};
}

}  // namespace

bool is_wide(const Spec& spec) { return std::max(spec.head_dim, spec.v_head_dim) > widest_plain; }

Shape classify(const Call& call) {
  // One plan and no split, so that a row's sums never depend on the rest of the batch.
  if (call.batch_invariant) return Shape::plain;
  if (suits_split(call)) return Shape::split;

  const Masking& mask = call.mask;
  constexpr int narrow_keys = 256;
  const bool narrow_window =
      mask.left >= 0 && mask.right >= 0 && mask.left <= narrow_keys - mask.right;
  if (narrow_window || (mask.chunk > 0 && mask.chunk <= narrow_keys)) return Shape::narrow;

  // Taller tiles are about a fifth faster, which their padding must not eat. On a diagonal they
  // also compute more hidden scores, and only long rows make up for that.
  const std::int64_t rows = std::int64_t{call.batch.max_q} * call.group();
  const auto padded = [&](std::int64_t tile) { return (rows + tile - 1) / tile * tile; };
  const bool little_padding = 5 * padded(192) <= 6 * padded(128);
  const bool little_hidden = call.spec.mask == MaskKind::none || call.batch.max_k >= 2048;
  return little_padding && little_hidden ? Shape::tall : Shape::plain;
}

std::optional<Tiles> separate_decodes(const Call& call) {
  // With shorter keys, an unsplit decode holds the call up by less than two more launches cost.
  constexpr int long_keys = 8192;
  const Batch& batch = call.batch;
  const bool may_mix = batch.q_starts.given() && batch.size > 1 && batch.max_k > batch.max_q;
  if (call.batch_invariant || !may_mix || batch.max_k < long_keys) return std::nullopt;
  const int queries = most_decode_queries(call);
  const Tiles tiles = cut_tiles(call, warpgroup_rows, queries);
  const std::int64_t each = std::int64_t{tiles.packs} * ((queries - 1) / tiles.packing.queries + 1);
  if (!has_countable_blocks(call, std::min(each, View::max_extent) * (batch.size + 1)))
    return std::nullopt;
  return tiles;
}

Rule rule(const Spec& spec, Shape shape, bool values_in_keys) {
  if (is_wide(spec)) return wide_rule(spec, shape, values_in_keys);
  if (shape == Shape::split) return split_rule(spec);
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  const bool loads = loads_for_scores(spec);
  constexpr std::string_view for_loads = "smaller blocks leave registers for what each score loads";
  const bool narrow = shape == Shape::narrow && spec.mask >= MaskKind::window;
  if (widest <= 128 && (narrow || loads)) {
    return {{.warpgroups = 2, .block_keys = 64, .q_stages = 2, .kv_stages = 4},
            loads ? for_loads : "smaller blocks waste less at a narrow window's edges"};
  }
  // With three consumers, the producer has too few registers for anything but the fixed schedule.
  const bool tall =
      shape == Shape::tall && has_plain_schedule(spec) && !spec.alibi && !spec.tree_mask;
  if (widest <= 64 && tall) {
    return {{.warpgroups = 3, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "narrow heads are bound by softmax, which a third warpgroup hides"};
  }
  if (widest <= 64) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2},
            "taller tiles do not suit this call"};
  }
  if (widest <= 96 && tall) {
    return {{.warpgroups = 3, .block_keys = 96, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "a third warpgroup hides softmax, and has the registers for 96 keys a block"};
  }
  if (widest <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 2, .kv_stages = 2, .take_turns = true},
            "there is room for a second Q, so the next tile loads during this one"};
  }
  if (loads) return {{.warpgroups = 2, .block_keys = 32, .q_stages = 1, .kv_stages = 4}, for_loads};
  if (spec.head_dim <= 192 && spec.v_head_dim <= 128) {
    return {{.warpgroups = 2, .block_keys = 128, .q_stages = 1, .kv_stages = 2},
            "128 keys a block leave room for only one Q"};
  }
  return {{.warpgroups = 2, .block_keys = 64, .q_stages = 1, .kv_stages = 2, .take_turns = true},
          "wide heads leave room for only 64 keys a block"};
}

Traits traits(const Spec& spec, Target target, const HopperPlan& plan) {
  const auto [producer_registers, consumer_registers] = divide_registers(spec, plan);
  return {.spec = spec,
          .target = target,
          .family = Family::hopper,
          .tile_rows = tile_rows(plan),
          // The second warpgroup's columns must start a chunk.
          .tile_columns = plan.wide ? (spec.v_head_dim + 127) / 128 * 64 : spec.v_head_dim,
          .block_keys = plan.block_keys,
          .mask_loads = mask_loads(spec, plan),
          .threads = (plan.warpgroups + 1) * warpgroup_threads,
          .shared_bytes = shared_bytes(spec, plan),
          .hopper = plan,
          .producer_registers = producer_registers,
          .consumer_registers = consumer_registers};
}

Traits merge_traits(const Spec& spec, Target target) {
  return {.spec = {spec.dtype, spec.v_head_dim, spec.v_head_dim},
          .target = target,
          .family = Family::hopper,
          .stage = Stage::merge,
          .tile_rows = warpgroup_rows,
          .threads = merge_threads,
          .least_blocks = 5,  // That leaves it few enough registers to sit beside a split kernel.
          .hopper = {}};
}

}  // namespace attnjit::hopper
