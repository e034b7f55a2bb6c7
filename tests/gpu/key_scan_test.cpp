// Prefill on Hopper under a mask of the keys alone, which the scheduler reads for each tile.
#include "gpu/hopper_loops.hpp"
#include "gpu/random_cases.hpp"

namespace attnjit::test {
namespace {

using Stretch = std::pair<int, int>;  ///< Keys, from the first to before the second.

/// Each sequence shows its stretches of keys.
Array showing(std::int64_t keys, const std::vector<std::vector<Stretch>>& sequences) {
  Array kept = Array::filled(DType::boolean, {std::ssize(sequences), 1, 1, keys}, 0);
  auto row = kept.values.begin();
  for (const auto& stretches : sequences) {
    for (const auto& [begin, end] : stretches) std::fill(row + begin, row + end, 1);
    row += keys;
  }
  return kept;
}

}  // namespace

TEST_CASE_METHOD(HopperLoops, "padding matches on either side, with two to four warpgroups",
                 "[hopper]") {
  const auto [warpgroups, queries, heads] =
      GENERATE(std::tuple(2, 150, 1), std::tuple(3, 190, 14), std::tuple(4, 200, 14));
  CAPTURE(warpgroups);
  Problem problem = Problem::random(DType::bf16, {5, queries, 400, heads, heads, 8},
                                    {.is_causal = warpgroups == 4});
  problem.shaped.booleans =
      showing(400, {{{0, 129}}, {{191, 400}}, {}, {{64, 65}, {255, 256}}, {{0, 400}}});
  const Traits traits = check_forward(problem);
  CHECK((traits.scans_keys && hopper_plan(traits).warpgroups == warpgroups));
}

TEST_CASE_METHOD(HopperLoops, "hidden keys are not computed, on each side of the longest scan") {
  const int keys = GENERATE(2048, 2049);
  const int head_dim = GENERATE(64, 256);  // Wide heads have blocks of 64 keys, and so all 32 bits.
  Problem problem = Problem::random(DType::fp16, {3, 300, keys, 2, 1, head_dim});
  problem.shaped.booleans =
      showing(keys, {{{300, 500}, {1100, 1700}}, {}, {{0, 100}, {2000, 2048}}});
  // A weight of 0 would not cancel a NaN in V.
  const auto poison = [&](int sequence, int begin, int end) {
    std::fill_n(problem.v.row(sequence, begin, 0), (end - begin) * head_dim, NAN);
  };
  poison(0, 0, 256);
  poison(0, 512, 1024);
  poison(0, 1792, keys);
  poison(1, 0, keys);
  poison(2, 128, 1920);
  CHECK(check_forward(problem).scans_keys == (keys == 2048));
}

TEST_CASE_METHOD(HopperLoops, "a mask that differs between queries or heads is not scanned") {
  Problem problem = Problem::random(DType::bf16, {2, 150, 300, 2, 2, 32});
  problem.shaped.booleans = Array::coins(GENERATE(Shape{2, 1, 150, 300}, Shape{2, 2, 1, 300}), 4);
  CHECK_FALSE(check_forward(problem).scans_keys);
}

TEST_CASE_METHOD(HopperLoops, "a given block mask holds beside a mask of the keys", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {1, 256, 256, 1, 1, 32});
  problem.shaped = {.booleans = showing(256, {{{0, 200}}}),
                    .cells = Array{DType::uint8, {1, 1, 2, 2}, {1, 0, 0, 1}},
                    .cell_queries = 128,
                    .cell_keys = 128};
  CHECK_FALSE(check_forward(problem).scans_keys);
}

TEST_CASE_METHOD(HopperLoops, "random masks of the keys alone match") {
  const auto [head_dim, v_head_dim] =
      GENERATE(std::pair(40, 64), std::pair(96, 96), std::pair(128, 128), std::pair(256, 192));
  const bool is_causal = GENERATE(false, true);
  RandomCases cases(2 * head_dim + static_cast<int>(is_causal));
  const bool has_features = cases.one_in(2);
  for (int index = 0; index < 6; ++index) {
    const int keys = cases.between(129, 700);
    const std::int64_t kv_heads = cases.pick({1, 2, 12});
    const Sizes sizes{cases.between(1, 6),
                      cases.between(70, 400),
                      keys,
                      kv_heads * cases.pick({1, 3}),
                      kv_heads,
                      head_dim,
                      v_head_dim};
    CAPTURE(head_dim, is_causal, index);
    Problem problem = Problem::random(DType::bf16, sizes, {.is_causal = is_causal});
    std::vector<std::vector<Stretch>> shown(cases.one_in(5) ? 1 : sizes.batch);
    for (auto& stretches : shown) {
      for (int count = cases.between(0, 4); count > 0; --count) {
        const int begin = cases.between(0, keys);
        stretches.emplace_back(begin, std::min(begin + cases.pick({1, 64, 300}), keys));
      }
    }
    problem.shaped.booleans = showing(keys, shown);
    if (has_features) {
      problem.options.softcap = 3;
      problem.options.dropout.rate = v_head_dim <= 128 ? 0.25 : 0;
      problem.sinks = Array::normal(DType::fp32, {sizes.heads}, 5);
    }
    CHECK(check_forward(problem).scans_keys);
  }
}

}  // namespace attnjit::test
