// The rules for the hopper family's backward kernels, which follow from the spec alone.
#include "core/maths.hpp"
#include "families/hopper/budget.hpp"
#include "families/hopper/family.hpp"
#include "families/main_steps.hpp"

namespace attnjit::hopper {
namespace {

constexpr int all_registers = 3 * 168;  // What a thread of each warpgroup starts with, together.

int dq_tile_floats(const Spec& spec, int rows) {
  return rows * device::round_up(spec.head_dim, 64);
}

/// The tiles of a backward kernel.
struct Shape {
  int rows, keys;
  Shortness shortness{};  // NOLINT(readability-redundant-member-init)
  bool stores_ds = false;

  /// Warpgroups that share a block's keys each take whole chunks of its columns.
  int padded(int dim) const { return device::round_up(dim, keys == 64 && !stores_ds ? 128 : 64); }

  int row_bytes(const Spec& spec) const {
    return 2 * (padded(spec.head_dim) + padded(spec.v_head_dim));
  }

  /// With one block of keys, and without a staged dQ.
  int least_bytes(const Spec& spec) const {
    constexpr int note_bytes = 256;
    constexpr int q_stages = 2;  // A third is no faster.
    const int q_stage_bytes = rows * (row_bytes(spec) + 8) + note_bytes;
    const int score_bytes = 2 * rows * 128;  // dS of 128 keys, dS and P of 64, or their P in fp32.
    return device::round_up(
        keys * row_bytes(spec) + 2 * note_bytes + q_stages * q_stage_bytes + 2 * score_bytes, 1024);
  }
};

bool is_lean(const Demands& demands) { return !demands.heavy_backward && demands.one_band; }
bool is_leanest(const Demands& demands) { return is_lean(demands) && demands.row_terms == 0; }

Traits traits_of(const Spec& spec, Target target, Shape shape, BackwardPlan plan) {
  plan.value_columns = shape.padded(spec.v_head_dim);
  plan.consumer_registers = (all_registers - plan.producer_registers) / 16 * 8;
  int bytes = shape.least_bytes(spec);
  const auto try_to_add = [&](int more) {
    const bool fits = bytes + more <= shared_memory_bytes;
    if (fits) bytes += more;
    return fits;
  };
  const auto [few_queries, one_block] = shape.shortness;
  plan.stages_dq =
      !shape.stores_ds && !one_block && try_to_add(4 * dq_tile_floats(spec, shape.rows));
  // A second block of keys gains up to a tenth where each lasts a step or two, and else nothing.
  if ((few_queries || one_block) && try_to_add(shape.keys * shape.row_bytes(spec)))
    plan.key_stages = 2;
  return {.spec = spec,
          .target = target,
          .kind = KernelKind::backward,
          .tile_rows = shape.rows,
          .tile_columns = shape.padded(spec.head_dim),
          .block_keys = shape.keys,
          .threads = 3 * warpgroup_threads,
          .shared_bytes = bytes,
          .one_block = one_block,
          .stores_ds = shape.stores_ds,
          .plan = plan};
}

Traits lockstep(const Spec& spec, Target target, Shortness shortness = {}) {
  const Demands demands = Demands::of(spec);
  const int widest = std::max(spec.head_dim, spec.v_head_dim);
  // A lane has room for 128 accumulators of dK and dV beside plain scores, and for 64 beside
  // others.
  const int keys = widest <= (demands.heavy_backward ? 64 : 128) ? 128 : 64;
  const bool lean = keys == 128 && is_lean(demands);
  const bool leanest = lean && is_leanest(demands);
  const bool is_tall = leanest && widest <= 64 && !demands.windowed && !demands.loads_bands;
  // Two tiles of 64 queries take a fifth longer than one of 128.
  const int rows = is_tall && !shortness.few_queries ? 128 : 64;
  const bool spare_registers = keys == 128 && rows == 64;
  Spec undropped = spec;
  undropped.dropout = false;
  return traits_of(spec, target, {rows, keys, shortness},
                   {.loads_ahead = rows == 64 && !spec.alibi && !demands.loads_bands,
                    .early_dv = spare_registers,
                    .overlaps_steps = spare_registers && is_leanest(Demands::of(undropped)),
                    .producer_registers = lean ? 24 : 40});
}

/// The staggered loop holds 128 keys where the other has room for only 64, which is a quarter to a
/// half faster. It makes room by tiles of fewer queries, and by starting dP only after P.
std::optional<Traits> staggered(const Spec& spec, Target target, Shortness shortness = {}) {
  const Demands demands = Demands::of(spec);
  if (spec.head_dim <= 64 || spec.head_dim > 192 || spec.v_head_dim > 128 || demands.loads_bands)
    return std::nullopt;
  BackwardPlan plan{.staggered = true, .early_dp = false, .producer_registers = 24};
  if (spec.head_dim > 128) {
    // Rounding dQ would take registers too.
    if (!is_leanest(demands) || shortness.few_keys) return std::nullopt;
    plan.loads_ahead = true;
    return traits_of(spec, target, {48, 128}, plan);
  }
  const int burdens = demands.score_copies + demands.element_masks + demands.row_terms;
  if (is_leanest(demands) || burdens > 1) return std::nullopt;
  const bool is_light = demands.element_masks == 0 && !demands.user_code && !spec.tree_mask &&
                        !demands.loads_per_score && (!demands.random_bits || burdens == 0);
  plan.early_dp = is_light && spec.softcap && !demands.windowed;
  return traits_of(spec, target, {is_light ? 64 : 48, 128, shortness}, plan);
}

}  // namespace

Pick HopperFamily::backward(const Spec& spec, Platform platform) const {
  return {staggered(spec, platform.target).value_or(lockstep(spec, platform.target)),
          one_pass_reason};
}

std::optional<Pick> HopperFamily::short_backward(const Spec& spec, Platform platform,
                                                 Shortness shortness) const {
  const Traits traits = lockstep(spec, platform.target, shortness);
  if (!shortness.few_keys) {
    if (traits.tile_rows == lockstep(spec, platform.target).tile_rows) return std::nullopt;
    return Pick{traits, "so few queries would leave taller tiles half empty"};
  }
  if (spec.block_mask) return std::nullopt;
  constexpr std::string_view reason = "one block has all the keys, so dQ needs no accumulator";
  const std::optional<Traits> faster = staggered(spec, platform.target, shortness);
  if (spec.layout == Layout::dense) return Pick{faster.value_or(traits), reason};
  // It shares a ragged batch with the kernel of two passes, whose tiles must have as many rows.
  if (!shortness.few_queries || std::max(spec.head_dim, spec.v_head_dim) > 128) return std::nullopt;
  return Pick{faster && faster->tile_rows == traits.tile_rows ? *faster : traits, reason};
}

/// Taller tiles read K and V from shared memory less often, but waste more at a sequence's end and
/// on the diagonal. Up to head dim 96 they gain nothing. Ping-pong gains 3% here, and nothing at
/// DeepSeek's dims.
std::optional<Pick> HopperFamily::long_backward(const Spec& spec, Platform platform) const {
  const Demands demands = Demands::of(spec);
  if (spec.head_dim <= 96 || std::max(spec.head_dim, spec.v_head_dim) > 128 ||
      !is_leanest(demands) || demands.loads_bands)
    return std::nullopt;
  // Beside a window, ping-pong spills.
  const BackwardPlan plan{
      .staggered = true, .ping_pong = !demands.windowed, .producer_registers = 24};
  return Pick{traits_of(spec, platform.target, {80, 128}, plan),
              "each block of keys meets many queries, so their tiles are tall"};
}

std::optional<Pick> HopperFamily::storing_backward(const Spec& spec, Platform platform) const {
  if (std::max(spec.head_dim, spec.v_head_dim) <= 128) return std::nullopt;
  // At DeepSeek's dims the staggered loop is as fast, and needs less workspace.
  if (staggered(spec, platform.target)) return std::nullopt;
  return Pick{traits_of(spec, platform.target, {64, 64, {}, true}, {.producer_registers = 40}),
              "the heads are wide, so dS is stored and another kernel makes dQ"};
}

/// The SMs of an H100 SXM or an H200.
BackwardSlots HopperFamily::backward_slots(Target /*target*/) const { return {132, true}; }

/// TMA stores the first partial dQ of a tile and adds the others. Atomics can only add.
DqAccumulator HopperFamily::dq_accumulator(const Traits& backward) const {
  if (backward.stores_ds || backward.one_block) return {};
  return {.floats = dq_tile_floats(backward.spec, backward.tile_rows),
          .starts_cleared = !std::get<BackwardPlan>(backward.plan).stages_dq};
}

}  // namespace attnjit::hopper
