// What a backward call refuses, and its schedules, compiled for the host.

#include <functional>
#include <map>
#include <random>

#include "attention/backward/query_iterator.hpp"
#include "core/philox.hpp"
#include "families/params.hpp"
#include "resolve/steps.hpp"
#include "support/helpers.hpp"
#include "support/host_traits.hpp"
#include "support/plans.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

struct Training {
  ForwardArgs forward;
  BackwardArgs backward;

  explicit Training(const Sizes& sizes, DType dtype = DType::bf16)
      : forward(args_for(sizes, dtype)), backward{forward.out, forward.q, forward.k, forward.v} {}

  BackwardCall call() const {
    const attnjit_forward_args c_forward = forward.to_c();
    return BackwardCall::checked(backward.to_c(c_forward), c_forward);
  }
};

template <MaskKind Kind, bool Splits>
struct VisitTraits : HostTraits<Kind, 2, 4> {
  static constexpr bool splits_sums = Splits;
};

/// Checks the visits of all blocks of 4 keys to tiles of 2 queries.
template <MaskKind Kind, bool Splits>
void check_visits_in_parts(const Training& training, int parts) {
  using Traits = VisitTraits<Kind, Splits>;
  const Call call = training.call().forward;
  const Mask& mask = training.forward.mask;
  CAPTURE(call.q.shape, call.k.shape, mask.is_causal, mask.window_left, mask.window_right,
          mask.chunk, mask.sink_tokens, mask.prefix);
  device::BackwardParams params{};
  params.forward = pack_params(call, cut_backward_tiles(call, 2), 4);
  params.round.kv_heads = call.kv_heads();
  params.split.parts = device::Divisor::of(parts);

  // By sequence, head and first query.
  std::map<std::array<int, 3>, std::vector<int>> visitors;
  device::KeySchedule<Traits, LaneAlone> schedule(params);
  for (int number = 0; !schedule.tile(number).is_end(); ++number) {
    const device::KeyTile keys = schedule.tile(number);
    device::QueryIterator<Traits, LaneAlone> visits(params, keys, schedule.part(number), false);
    for (int steps = visits.count(); steps > 0; --steps) {
      const device::Tile tile = visits.next().tile;
      std::vector<int>& earlier =
          visitors[{tile.sequence.index, tile.heads.begin, tile.first_query}];
      // Any other rank would wait for ever, or add out of turn.
      if (visits.rank(tile) != std::ssize(earlier))
        FAIL("block " << keys.block << " has the wrong rank");
      earlier.push_back(keys.block);
    }
  }

  const harness::Problem problem = harness::Problem::random(
      DType::bf16, {call.batch.size, call.batch.max_q, call.batch.max_k, 1, 1, 1}, mask);
  const harness::SequenceMask sequence = problem.sequence(0);
  int missed = 0;
  for (int query = 0; query < sequence.q_len; ++query) {
    const std::vector<int>& blocks =
        visitors[{call.batch.size - 1, call.heads() - 1, query / 2 * 2}];
    // The product for dQ goes by these, and reads the dS of just the blocks that came.
    const device::VisitingBlocks<Traits> expected(
        params.forward, device::Sequences<Traits>(params.forward)[0], query / 2 * 2);
    for (int key = 0; key < sequence.kv_len; ++key) {
      const bool came = std::ranges::count(blocks, key / 4) == 1;
      missed += (sequence.sees(query, key) && !came) || expected.contains(key / 4) != came ? 1 : 0;
    }
  }
  REQUIRE(missed == 0);
}

template <MaskKind Kind>
void check_visits(const Training& training) {
  check_visits_in_parts<Kind, false>(training, 1);
  for (const int parts : {1, 2, 7}) check_visits_in_parts<Kind, true>(training, parts);
}

/// The call's steps must be among what `warm` and `query` know.
int sum_parts(const Training& training, Target target = {90}) {
  const BackwardCall call = training.call();
  const Resolution resolution = resolve(call, target);
  const Steps steps = plan_steps({call.forward, &call, 132, 132}, resolution);
  const std::vector<Traits> listed = list_kernels(call.forward.spec, target);
  for (const Step& step : steps.list) CHECK(std::ranges::count(listed, step.traits()) == 1);
  CHECK(steps.workspace_bytes <= largest_workspace(call.forward, resolution));
  CHECK(resolution.traits().splits_sums() == (resolution.passes[0].sum_parts > 0));
  return resolution.passes[0].sum_parts;
}

Training causal_training(const Sizes& sizes, DType dtype = DType::bf16) {
  Training training(sizes, dtype);
  training.forward.mask = Mask::causal();
  return training;
}

/// 32 heads on 8. A `longest` of 0 is no bound.
Training ragged_training(std::int64_t batch, std::int64_t tokens, std::int64_t longest,
                         std::int64_t head_dim = 128, DType dtype = DType::bf16) {
  Training training({});
  const Tensor q(nullptr, dtype, {tokens, 32, head_dim});
  const Tensor k(nullptr, dtype, {tokens, 8, head_dim});
  const Tensor starts(nullptr, DType::int32, {batch + 1});
  training.forward = {
      .q = q, .k = k, .v = k, .out = q, .lse = {nullptr, DType::fp32, {32, tokens}}};
  Lengths& lengths = training.forward.lengths;
  lengths.cu_seqlens_q = lengths.cu_seqlens_k = starts;
  lengths.max_q = lengths.max_k = static_cast<int>(longest);
  training.backward = {q, q, k, k};
  return training;
}

std::size_t queried_bytes(const Training& training) {
  const BackwardCall call = training.call();
  return largest_workspace(call.forward, resolve(call, {90}));
}

/// Nothing reads the workspace, so it needs no memory.
Training with_workspace(Training training, std::size_t bytes) {
  alignas(16) static char memory;
  training.forward.workspace = {&memory, bytes};
  return training;
}

}  // namespace

TEST_CASE("a bad backward call is refused by its field") {
  const auto refused = [](const std::function<void(ForwardArgs&, BackwardArgs&)>& change) {
    Training training({2, 40, 300, 4, 2, 64});
    change(training.forward, training.backward);
    return error_of([&] { training.call(); }).field();
  };
  const Tensor one(nullptr, DType::fp32, {1, 1, 1, 1});
  const Tensor four(nullptr, DType::fp32, {4});
  CHECK(refused([](auto& forward, auto&) { forward.lse = {}; }) == "lse");
  CHECK(refused([](auto& forward, auto& back) { back.d_k = forward.q; }) == "d_k.shape[1]");
  CHECK(refused([](auto&, auto& back) { back.d_q = {nullptr, DType::fp32, {2, 40, 4, 64}}; }) ==
        "d_q.dtype");
  CHECK(refused([&](auto&, auto& back) { back.d_bias = one; }) == "bias");
  CHECK(refused([&](auto&, auto& back) { back.d_sinks = four; }) == "sinks");
  CHECK(refused([&](auto& forward, auto& back) {
          forward.bias = back.d_bias = one;
          back.deterministic = true;
        }) == "d_bias.shape[0]");
  CHECK(refused([](auto& forward, auto&) { forward.mods.score = "return score;"; }) ==
        "score_mod_derivative");
  CHECK(refused([](auto&, auto& back) { back.score_mod_derivative = "return 1;"; }) ==
        "score_mod_derivative");
  CHECK(refused([](auto& forward, auto&) {
          forward.lengths.cache_batch_idx = {nullptr, DType::int32, {2}};
        }) == "cache_batch_idx");
  CHECK(refused([](auto& forward, auto&) { forward.dropout.rate = 0.1; }) == "dropout_seed");
  CHECK(refused([](auto& forward, auto&) {
          forward.dropout = {1, {nullptr, DType::int64, {1}}};
        }) == "dropout_rate");
}

TEST_CASE("a bad gradient of a mod's input is refused by its field") {
  const Tensor table(nullptr, DType::fp32, {4, 9});
  const auto training_with = [&](std::vector<attnjit_mod_input> gradients) {
    Training training({2, 40, 300, 4, 2, 64});
    training.forward.mods = {
        .score = "return cap * score + table(head, key) + stable(head, key) + ids(key);",
        .inputs = {mod_input("table", table), mod_input("stable", table), mod_input("cap", 2.0),
                   mod_input("ids", {nullptr, DType::int32, {9}})}};
    training.backward.score_mod_derivative = "stable.derivative(head, key) += 1; return cap;";
    training.backward.d_mod_inputs = std::move(gradients);
    return training;
  };
  const auto refused = [&](const char* name, const Tensor& gradient) {
    return error_of([&] { training_with({mod_input(name, gradient)}).call(); }).field();
  };
  CHECK(refused("table", table) == "score_mod_derivative");
  for (const char* name : {"cap", "ids", "absent"})
    CHECK(refused(name, table) == "d_mod_inputs[0]");
  CHECK(refused(nullptr, table) == "d_mod_inputs[0].name");
  CHECK(refused("stable", {nullptr, DType::bf16, {4, 9}}) == "d_mod_inputs[0].dtype");
  CHECK(refused("stable", {nullptr, DType::fp32, {4, 8}}) == "d_mod_inputs[0].shape[1]");
  CHECK(refused("stable", {nullptr, DType::fp32, {4, 9}, {1, 4}}) == "d_mod_inputs[0].strides[1]");

  const attnjit_mod_input good = mod_input("stable", table);
  CHECK(error_of([&] { training_with({good, good}).call(); }).field() == "d_mod_inputs[1]");
  Training training = training_with({good});
  CHECK(training.call().d_mod_inputs.at(2).given());
  training.backward.deterministic = true;
  CHECK(error_of([&] { training.call(); }).field() == "deterministic");
  training.backward.d_mod_inputs.clear();
  CHECK(training.call().deterministic);
}

TEST_CASE("the backward workspace is linear in the length") {
  const auto bytes_per_element = [](std::int64_t length) {
    const std::size_t bytes = queried_bytes(Training({1, length, length, 32, 32, 128}));
    return static_cast<double>(bytes) / static_cast<double>(length * 32 * 128);
  };
  CHECK(bytes_per_element(1 << 18) < 1.04 * sizeof(float));
  // Longer sums go in stretches, through an fp32 dK and dV.
  CHECK(bytes_per_element(1 << 20) < 3.02 * sizeof(float));
  CHECK(bytes_per_element(1 << 22) < 3.02 * sizeof(float));
}

TEST_CASE("on Hopper, tiles of queries are tall only where a block of keys meets many") {
  const auto rows = [](const Training& training) {
    return resolve(training.call(), Target{90}, {}).traits().tile_rows;
  };
  CHECK(rows(Training({8, 2048, 2048, 16, 16, 128})) == 80);
  CHECK(rows(Training({8, 1024, 8192, 16, 16, 128})) == 64);
  CHECK(rows(causal_training({8, 4096, 4096, 16, 16, 128})) == 80);
  CHECK(rows(causal_training({8, 2048, 2048, 16, 16, 128})) == 64);
  CHECK(rows(causal_training({8, 4096, 4096, 16, 16, 96})) == 64);
  Training windowed({8, 8192, 8192, 16, 16, 128});
  windowed.forward.mask = Mask::window(512, 0);
  CHECK(rows(windowed) == 64);
}

TEST_CASE("blocks of keys are shared only where too few would fill the GPU") {
  for (const Target target : {Target{90}, Target{80}}) {
    CAPTURE(target.name());
    CHECK(sum_parts(causal_training({1, 8192, 8192, 8, 1, 128}), target) >= 2);
    CHECK(sum_parts(Training({1, 4096, 77, 10, 10, 64}), target) >= 4);
    CHECK(sum_parts(causal_training({1, 8192, 8192, 32, 8, 128}), target) == 0);
    CHECK(sum_parts(causal_training({8, 8192, 8192, 8, 1, 128}), target) == 0);
    CHECK(sum_parts(causal_training({1, 512, 512, 1, 1, 128}), target) == 0);
  }
  // These blocks make one full wave, and then one and a little.
  CHECK(sum_parts(Training({1, 8192, 8192, 16, 2, 128})) == 0);
  CHECK(sum_parts(Training({1, 9216, 9216, 16, 2, 128})) >= 2);
  CHECK(sum_parts(causal_training({1, 8192, 8192, 16, 2, 256})) == 2);
  CHECK(sum_parts(causal_training({1, 8192, 8192, 8, 1, 128}, DType::fp32)) == 3);
}

TEST_CASE("sums that are too long for their dtype go in stretches") {
  CHECK(sum_parts(causal_training({4, 8192, 8192, 32, 8, 128}, DType::fp16)) == 0);
  CHECK(sum_parts(causal_training({4, 8192, 8192, 64, 8, 128}, DType::fp16)) == 1);
  CHECK(sum_parts(causal_training({4, 32768, 32768, 64, 8, 128})) == 0);
  CHECK(sum_parts(causal_training({4, 32768, 32768, 64, 4, 128})) == 1);
  Training windowed = causal_training({4, 32768, 32768, 64, 8, 128}, DType::fp16);
  windowed.forward.mask.window_left = 1023;
  CHECK(sum_parts(windowed) == 0);
  windowed.forward.mask.sink_tokens = 4;
  CHECK(sum_parts(windowed) == 1);
}

TEST_CASE("a larger call's workspace holds a smaller one's split, and a tight one does without") {
  const Training small = causal_training({1, 8192, 8192, 8, 1, 128});
  const std::size_t large = queried_bytes(causal_training({8, 8192, 8192, 8, 1, 128}));
  CHECK(sum_parts(with_workspace(small, large)) == sum_parts(small));
  CHECK(sum_parts(with_workspace(small, queried_bytes(small))) == sum_parts(small));
  CHECK(sum_parts(with_workspace(small, 35 << 20)) == 0);
}

TEST_CASE("short sequences take at most 8 bytes of workspace for each element of Q") {
  const std::int64_t head_dim = GENERATE(32, 64, 72, 128, 256);
  const std::int64_t length = GENERATE(4, 16, 49, 64);
  const DType dtype = GENERATE(DType::bf16, DType::fp16);
  CAPTURE(head_dim, length);
  for (const Training& training :
       {Training({10'000, length, length, 32, 8, head_dim}, dtype),
        ragged_training(10'000, 10'000 * length, length, head_dim, dtype),
        ragged_training(10'000, 10'000 * length, 0, head_dim, dtype)}) {
    const std::size_t bytes = queried_bytes(training);
    CHECK(std::cmp_less_equal(bytes, head_dim * length * 32 * 10'000 * 8));
    const BackwardCall call = with_workspace(training, bytes).call();
    const Resolution resolution = resolve(call, {90});
    CHECK(resolution.traits() == resolve(training.call(), {90}).traits());
    CHECK(plan_steps({call.forward, &call, 132, 132}, resolution).workspace_bytes <= bytes);
    CHECK_FALSE(resolution.obstacle);
  }
}

TEST_CASE("on Hopper, only many short sequences or a tight workspace take the two passes of warp") {
  const auto family = [](const Training& training) {
    CHECK(sum_parts(training) == 0);
    return resolve(training.call(), {90}).prepared_pass().traits.family();
  };
  const Training many_short = ragged_training(10'000, 160'000, 16);
  CHECK(family(many_short) == Family::warp);
  // Those are left only the sequences that outgrow a block.
  const Resolution shared = resolve(many_short.call(), {90});
  CHECK((shared.traits().family() == Family::hopper && shared.traits().one_block));
  CHECK(shared.passes[1].rounds.min_keys == shared.traits().block_keys + 1);
  CHECK(resolve(many_short.call(), {90}, Family::hopper).traits().family() == Family::hopper);
  CHECK(family(ragged_training(10, 160, 16)) == Family::hopper);
  CHECK(family(ragged_training(10'000, 160'000, 32'768)) == Family::hopper);
  CHECK(family(Training({1000, 64, 64, 32, 8, 128})) == Family::hopper);
  CHECK(family(Training({1000, 16, 4096, 32, 8, 128})) == Family::hopper);

  const Training fewer_longer = ragged_training(1000, 160'000, 160);
  CHECK(family(with_workspace(fewer_longer, queried_bytes(many_short))) == Family::hopper);
  const Training tight = with_workspace(fewer_longer, 100 << 20);
  CHECK(family(tight) == Family::warp);
  const std::optional<Error> obstacle = resolve(tight.call(), {90}).obstacle;
  CHECK((obstacle && obstacle->field() == "workspace_bytes"));
}

TEST_CASE("a ragged batch that is all padding gets a kernel and a workspace that suffices") {
  const Training training = ragged_training(0, 300, 300, GENERATE(64, 128, 256));
  const BackwardCall call = training.call();
  const Resolution resolution = resolve(call, {90});
  CHECK(resolution.traits().family() == Family::hopper);
  CHECK(plan_steps({call.forward, &call, 132, 132}, resolution).workspace_bytes <=
        queried_bytes(training));
}

TEST_CASE("wide heads store dS in bounded rounds, unless those would leave the GPU idle") {
  const auto rounds = [](const Training& training) {
    const std::size_t bytes = queried_bytes(training);
    const BackwardCall call = with_workspace(training, bytes).call();
    const Resolution resolution = resolve(call, {90});
    CHECK(resolution.traits() == resolve(training.call(), {90}).traits());
    const std::size_t used =
        plan_steps({call.forward, &call, 132, 132}, resolution).workspace_bytes;
    CHECK(used <= bytes);
    if (!resolution.traits().stores_ds) return 0;
    const Call& forward = call.forward;
    const std::size_t dq_bytes = 4 * forward.total_rows() * forward.spec.head_dim;
    CHECK(used < (std::size_t{1200} << 20) + (resolution.passes.size() - 1) * dq_bytes);
    return resolution.passes[0].rounds.count(call.forward);
  };
  CHECK(rounds(causal_training({2, 2048, 2048, 8, 8, 256})) == 1);
  CHECK(rounds(causal_training({4, 4096, 4096, 8, 8, 256})) == 2);
  CHECK(rounds(causal_training({1, 8192, 8192, 16, 2, 256})) == 4);
  CHECK(rounds(causal_training({1, 32768, 32768, 8, 1, 256})) == 16);
  CHECK(rounds(causal_training({1, 262144, 262144, 8, 1, 256})) == 0);
  CHECK(rounds(Training({1, 128, 32768, 4, 4, 256})) == 0);
  CHECK(rounds(causal_training({2, 2048, 2048, 8, 8, 128})) == 0);
  CHECK(rounds(causal_training({2, 2048, 2048, 8, 8, 192, 128})) == 0);

  Training packed = ragged_training(64, 65'536, 2048, 256);
  CHECK(rounds(packed) == 16);
  packed.forward.mask = Mask::window(511, 0);
  CHECK(rounds(packed) > 0);

  const Training tight = with_workspace(causal_training({4, 4096, 4096, 8, 8, 256}), 200 << 20);
  const Traits adding = resolve(tight.call(), {90}).traits();
  CHECK((adding.family() == Family::hopper && !adding.stores_ds));
}

TEST_CASE(
    "warp makes one pass from sm_80, unless the call is deterministic or has no room for dQ") {
  const auto takes_one_pass = [](const Training& training, Target target) {
    return warp_plan(resolve(training.call(), target).traits()).one_pass;
  };
  Training training = causal_training({2, 2048, 2048, 8, 8, 128}, DType::fp16);
  CHECK(takes_one_pass(training, {80}));
  CHECK(takes_one_pass(training, {89}));
  CHECK_FALSE(takes_one_pass(training, {75}));
  CHECK_FALSE(takes_one_pass(training, {.gfx = 0x942}));
  CHECK_FALSE(takes_one_pass(with_workspace(training, 1 << 20), {80}));
  CHECK_FALSE(takes_one_pass(causal_training({2, 64, 64, 8, 8, 128}), {80}));
  training.backward.deterministic = true;
  CHECK_FALSE(takes_one_pass(training, {80}));
}

TEST_CASE("gradients up to head dim 512 take the tensor cores from sm_80 on") {
  const auto kernel = [](std::int64_t dim, std::int64_t v_dim, Target target) {
    const Training training({1, 300, 300, 8, 1, dim, v_dim}, DType::fp16);
    sum_parts(training, target);
    return resolve(training.call(), target).traits();
  };
  for (const auto& [dim, v_dim] : {std::pair(512, 512), {264, 8}, {64, 384}, {301, 33}}) {
    CAPTURE(dim, v_dim);
    for (const auto& [sm, kilobytes] : {std::pair(80, 163), {86, 99}, {90, 227}}) {
      const Traits traits = kernel(dim, v_dim, {sm});
      CHECK((traits.family() == Family::warp && traits.shared_bytes <= kilobytes * 1024));
    }
    CHECK(kernel(dim, v_dim, {75}).family() == Family::simt);
    CHECK(kernel(dim, v_dim, {.gfx = 0x942}).family() == Family::simt);
  }
  CHECK(kernel(256, 256, {90}).family() == Family::hopper);
  CHECK(kernel(520, 512, {90}).family() == Family::simt);
}

TEST_CASE("CDNA's backward pass prefetches, and takes the largest tiles whose streamed rows fit") {
  const auto kernel = [](int gfx, int dim, int v_dim) {
    return list_main_kernels({.head_dim = dim, .v_head_dim = v_dim, .backward = true}, {.gfx = gfx},
                             {})
        .front();
  };
  for (const int gfx : {0x90a, 0x942, 0x950}) {
    for (int dim = 8; dim <= 256; dim += 8) {
      for (const int v_dim : {dim, 128}) {
        const Traits traits = kernel(gfx, dim, v_dim);
        CAPTURE(traits.target.name(), dim, v_dim);
        CHECK(warp_plan(traits).prefetches);
        CHECK(traits.shared_bytes <= (gfx == 0x950 ? 160 : 64) * 1024);
        CHECK(traits.tile_rows == (gfx != 0x950 && v_dim > 224 ? 32 : 64));
      }
    }
  }
  // Where two thread blocks fit anyway, the held rows take no registers.
  CHECK(warp_plan(kernel(0x942, 128, 128)).holds_queries);
  CHECK_FALSE(warp_plan(kernel(0x950, 128, 128)).holds_queries);
}

TEST_CASE("blocks of keys visit every tile that sees them, in the order of their ranks") {
  std::mt19937 random(12);
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 600; ++trial) {
    Training training({1 + below(2), 1 + below(30), 1 + below(40), 4, 1 + below(2), 8});
    Mask& mask = training.forward.mask;
    mask = {.is_causal = below(2) == 0,
            .alignment = below(2) == 0 ? Alignment::top_left : Alignment::bottom_right};
    if (below(2) == 0) mask.window_left = below(12);
    if (!mask.is_causal && below(2) == 0) mask.window_right = below(12);
    if (below(4) == 0) mask.chunk = 1 + below(12);
    if (mask.window_left >= 0 && below(3) == 0) mask.sink_tokens = below(9);
    if (mask.is_causal && below(4) == 0) mask.prefix = below(9);
    constexpr std::array checks{check_visits<MaskKind::none>, check_visits<MaskKind::causal>,
                                check_visits<MaskKind::window>, check_visits<MaskKind::prefix>};
    checks.at(static_cast<std::size_t>(training.call().forward.spec.mask))(training);
  }
}

TEST_CASE("the generator gives the known answer of Philox2x32-10") {
  const device::WordPair words = device::philox({0, 0}, 0);
  CHECK(words.first == 0xff1dae59);
  CHECK(words.second == 0x6cd10df2);
}

}  // namespace attnjit::test
