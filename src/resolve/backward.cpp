#include "resolve/backward.hpp"

#include "families/split_sums.hpp"
#include "families/stored_ds.hpp"
#include "resolve/steps.hpp"

namespace attnjit {
namespace {

constexpr std::int64_t short_length = 64;
constexpr std::size_t bytes_per_q_element = 8;
constexpr std::size_t least_allowance = 16 << 20;

bool has_short_sequences(const Call& call) {
  const Batch& batch = call.batch;
  const auto is_short_on_average = [&](const View& view) {
    return std::int64_t{view.shape[batch_axis]} * view.shape[row_axis] <= batch.size * short_length;
  };
  if (!is_short_on_average(call.q) || !is_short_on_average(call.k)) return false;
  // One long sequence may still be most of the work. A bound that was left out tells nothing.
  const bool is_bounded = batch.max_q < call.q.shape[row_axis];
  return !is_bounded ||
         std::int64_t{batch.max_q} * batch.max_k <= batch.size * short_length * short_length;
}

bool has_few_queries(const Call& call) { return call.batch.max_q <= Shortness::most_queries; }

/// The family's kernel whose tiles suit the queries. On Hopper, that for long sequences loses 4%
/// where a block of keys meets 500 queries of a head, and gains 3% at 2,000.
Pick ordered(const Call& call, const FamilyChoice& choice) {
  constexpr std::int64_t many_queries = 1280;
  if (has_few_queries(call)) {
    if (auto pick = choice.family.short_backward(call.spec, choice.platform, {.few_queries = true}))
      return *std::move(pick);
  }
  const auto pick = choice.family.long_backward(call.spec, choice.platform);
  if (pick && !call.q.empty() && mean_queries_met(call, pick->traits.block_keys) >= many_queries)
    return *pick;
  return choice.family.backward(call.spec, choice.platform);
}

/// The family's kernel for one block of keys, if it has one and the shape of K proves that they
/// fit.
std::optional<Pick> in_one_block(const Call& call, const FamilyChoice& choice) {
  const int keys = call.k.shape[row_axis];
  if (call.spec.layout != Layout::dense || call.mask.cells.given() || keys > one_block_keys.back())
    return std::nullopt;
  auto pick =
      choice.family.short_backward(call.spec, choice.platform, {has_few_queries(call), true});
  return pick && keys <= pick->traits.block_keys ? pick : std::nullopt;
}

/// For short sequences that have no room for an accumulator of dQ. Of a ragged batch, only those
/// that outgrow a block need the `two_passes`.
BackwardPick without_accumulator(const Call& call, const FamilyChoice& choice,
                                 const Traits& two_passes) {
  if (call.spec.layout != Layout::dense && !call.mask.cells.given()) {
    const auto pick = choice.family.short_backward(call.spec, choice.platform, {true, true});
    if (pick && pick->traits.tile_rows == two_passes.tile_rows)
      return {.pick = *pick, .rounds = {.max_keys = pick->traits.block_keys}, .rest = two_passes};
  }
  return {{two_passes, "two passes spare short sequences a padded accumulator of dQ"}};
}

/// The family's kernel that adds to dQ in any order, if it has one and the call may take it.
std::optional<Pick> unordered(const Call& call, bool deterministic, const FamilyChoice& choice) {
  if (deterministic || call.batch.max_k <= short_length) return std::nullopt;
  return choice.family.unordered_backward(call.spec, choice.platform);
}

/// The family's kernel that stores dS, if it has one and that pays.
std::optional<BackwardPick> storing(const Call& call, const FamilyChoice& choice,
                                    const Forced& forced) {
  auto pick = choice.family.storing_backward(call.spec, choice.platform);
  if (!pick) return std::nullopt;
  const auto rounds =
      plan_rounds(call, pick->traits, forced.round_bytes.value_or(round_bytes(call, pick->traits)));
  if (!rounds || !(forced.round_bytes || do_rounds_pay(call, pick->traits, *rounds)))
    return std::nullopt;
  const int parts = count_sum_parts(call, pick->traits, *rounds);
  if (const auto split = with_split_sums(pick->traits); split && parts > 0) pick->traits = *split;
  BackwardPick stored{*std::move(pick), parts, *rounds};
  // A call that understates max_k must still be right.
  if (rounds->leave_long_sequences())
    stored.rest = choice.family.backward(call.spec, choice.platform).traits;
  return stored;
}

/// Rounds that trust `max_k` share the call with the family's usual kernel.
std::size_t storing_workspace(const Call& call, const FamilyChoice& choice, const Traits& traits,
                              Rounds rounds) {
  const Traits usual = choice.family.backward(call.spec, choice.platform).traits;
  return max_workspace(call, traits) +
         (rounds.leave_long_sequences() ? max_workspace(call, usual) : 0);
}

}  // namespace

std::vector<Traits> list_whole_sums(const Spec& spec, const FamilyChoice& choice, bool is_fastest) {
  std::vector<Traits> kernels{choice.family.backward(spec, choice.platform).traits};
  if (!is_fastest) return kernels;
  for (const auto rule : {&KernelFamily::long_backward, &KernelFamily::unordered_backward,
                          &KernelFamily::storing_backward}) {
    if (const auto pick = (choice.family.*rule)(spec, choice.platform))
      kernels.push_back(pick->traits);
  }
  for (const Shortness shortness : {Shortness{true, false}, {false, true}, {true, true}}) {
    if (const auto pick = choice.family.short_backward(spec, choice.platform, shortness))
      kernels.push_back(pick->traits);
  }
  return kernels;
}

std::size_t max_backward_workspace(const Call& call, const FamilyChoice& choice, bool is_fastest) {
  std::size_t bytes = 0;
  for (const Traits& whole : list_whole_sums(call.spec, choice, is_fastest)) {
    const Traits largest = with_split_sums(whole).value_or(whole);
    if (!whole.stores_ds) {
      bytes = std::max(bytes, max_workspace(call, largest));
    } else if (const auto stored = storing(call, choice, {})) {
      bytes = std::max(bytes, storing_workspace(call, choice, largest, stored->rounds));
    }
  }
  return bytes;
}

std::optional<std::size_t> backward_allowance(const Call& call) {
  if (!has_short_sequences(call)) return std::nullopt;
  return std::max(bytes_per_q_element * call.total_rows() * call.spec.head_dim, least_allowance);
}

BackwardPick pick_backward(const Call& call, bool deterministic, const FamilyChoice& choice,
                           const Forced& forced) {
  if (auto small = pick_for_short_sequences(call, choice, forced)) return {*std::move(small)};
  const std::optional<std::size_t> allowance = backward_allowance(call);
  const auto has_room = [&](std::size_t bytes) {
    return bytes <= allowance.value_or(bytes) && fits_given_workspace(call, bytes);
  };
  const auto fits = [&](const Traits& traits) { return has_room(max_workspace(call, traits)); };
  const std::optional<Pick> one_block =
      forced.round_bytes ? std::nullopt : in_one_block(call, choice);
  if (const auto stored = one_block ? std::nullopt : storing(call, choice, forced);
      stored && has_room(storing_workspace(call, choice, stored->pick.traits, stored->rounds)))
    return *stored;

  const std::optional<Pick> faster = one_block ? one_block : unordered(call, deterministic, choice);
  const Pick whole = faster && fits(faster->traits) ? *faster : ordered(call, choice);
  // A workspace that was sized for fewer keys only costs the call its split.
  if (const std::optional<Traits> split = with_split_sums(whole.traits)) {
    const int parts = count_sum_parts(call, *split);
    if (parts > 0 && fits(*split)) {
      return {{*split, parts > 1 ? "too few blocks of keys would fill the GPU, so CTAs share them"
                                 : "the sums of dK and dV are too long to make in one go"},
              parts};
    }
  }
  if (fits(whole.traits)) return {whole};

  const std::optional<FamilyChoice> second =
      second_choice(call.spec, choice.platform.target, forced);
  if (!second || choice.obstacle) return {whole};
  const Traits lean = second->family.backward(call.spec, second->platform).traits;
  if (!fits_given_workspace(call, lean) || lean == whole.traits) return {whole};
  if (allowance && max_workspace(call, whole.traits) > *allowance)
    return without_accumulator(call, choice, lean);
  return {{lean, "two passes need no accumulator of dQ"},
          0,
          {},
          Error(ErrorCode::unsupported, "workspace_bytes", fmt::to_string(call.workspace.end_byte),
                fmt::format("the {} family needs {}", choice.family.name(),
                            max_workspace(call, whole.traits)))};
}

}  // namespace attnjit
