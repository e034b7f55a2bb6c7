// Masks of any shape, mods and the debugging outputs, beyond what the random cases show.
#include <cmath>
#include <numeric>

#include "gpu/fixture.hpp"

namespace attnjit::test {
namespace {

int fault_of(const Runtime& runtime, ForwardArgs args) {
  const DeviceArray fault(Array::integers({0}));
  args.fault = fault.tensor();
  runtime.forward(args);
  return static_cast<int>(fault.download().values[0]);
}

/// Documents of 200, 312 and 128 tokens.
Problem documents() {
  const auto document = [](std::int64_t token) {
    return (token >= 200 ? 1 : 0) + (token >= 512 ? 1 : 0);
  };
  Problem problem = Problem::random(DType::bf16, {1, 640, 640});
  std::vector<int> ids(640);
  for (int token = 0; token < 640; ++token) ids[token] = document(token);
  problem.mods.mask = "return document(query) == document(key);";
  problem.mods.keeps = [=](const Place& at) { return document(at.query) == document(at.key); };
  problem.mods.inputs["document"] = Array::integers(ids);
  return problem;
}

}  // namespace

TEST_CASE_METHOD(Gpu, "a derived block mask tells hidden, partial and full cells apart") {
  const Problem problem = documents();
  for_each_family([&](const Runtime& runtime) {
    DeviceProblem device(problem);
    const DeviceArray cells(DType::uint8, {1, 1, 5, 5});
    device.args.mask.blocks.cells = cells.tensor();
    runtime.derive_block_mask(device.args);
    const std::vector<float> expected{2, 1, 0, 0, 0, 1, 1, 1, 1, 0, 0, 1, 2,
                                      2, 0, 0, 1, 2, 2, 0, 0, 0, 0, 0, 2};
    CHECK(cells.download().values == expected);
    runtime.forward(device.args);
    check_matches(problem, device.answer());
  });
}

TEST_CASE_METHOD(Gpu, "blocks that a mask hides are not computed") {
  // A weight of 0 would not cancel a NaN in V.
  const std::int64_t q_len = GENERATE(1, 300);
  const int kind = GENERATE(0, 1, 2, 3);
  Problem problem = Problem::random(DType::bf16, {1, q_len, 5000});
  std::fill(problem.v.row(0, 128, 0), problem.v.row(0, 4864, 0), NAN);
  Array kept = Array::filled(DType::boolean, {1, 1, 1, 5000}, 1);
  std::fill(&kept.values[128], &kept.values[4864], 0);
  if (kind == 0) problem.shaped.bits = kept;
  if (kind == 1) problem.shaped.booleans = kept;
  if (kind == 2) {
    problem.mods.mask = "return key < 128 || key >= 4864;";
    problem.mods.keeps = [](const Place& at) { return at.key < 128 || at.key >= 4864; };
  }
  if (kind == 3) {
    Array cells = Array::filled(DType::uint8, {1, 1, 1, 40}, 0);
    for (const int cell : {0, 38, 39}) cells.values[cell] = 1;
    problem.shaped = {.cells = cells, .cell_queries = 512, .cell_keys = 128};
  }
  check_each_family(problem);
}

TEST_CASE_METHOD(Gpu, "a packed mask hides the keys whose bits are clear") {
  const std::int64_t q_len = GENERATE(3, 150);
  Problem problem = Problem::random(DType::bf16, {2, q_len, 203});
  problem.shaped.packed = Array::coins({1, problem.sizes().heads, q_len, 203}, 1);
  check_each_family(problem);
}

TEST_CASE_METHOD(Gpu, "each node of a tree gets what its own path gets as a plain sequence") {
  // Nodes 1 and 2 follow node 0, and node 3 follows node 2.
  Problem tree = Problem::random(DType::fp16, {1, 4, 304}, Mask::window(100, 0));
  tree.options.alibi.heads = 4;
  tree.shaped.tree = {
      DType::boolean, {1, 1, 4, 4}, {1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1}};
  tree.shaped.tree_positions = {DType::int32, {1, 4}, {300, 301, 301, 302}};
  Problem path{tree.q, tree.k, tree.v, {.mask = tree.options.mask}};
  path.options.alibi.heads = 4;
  const auto drop_node_1 = [](Array& array) {
    const std::int64_t width = array.shape[2] * array.shape[3];
    array.values.erase(array.values.end() - 3 * width, array.values.end() - 2 * width);
    --array.shape[1];
  };
  for (Array* array : {&path.q, &path.k, &path.v}) drop_node_1(*array);
  for_each_family([&](const Runtime& runtime) {
    Array out = run(runtime, tree).out;
    drop_node_1(out);
    CHECK(largest_difference(out, run(runtime, path).out) < 2e-3);
  });
}

TEST_CASE_METHOD(Gpu, "masks that do not cover the lengths are reported") {
  Problem problem = Problem::random(DType::bf16, {1, 40, 300});
  problem.kv_lens = {300};
  const DeviceArray booleans(Array::filled(DType::boolean, {1, 1, 1, 200}, 1));
  const DeviceArray cells(Array::filled(DType::boolean, {1, 1, 1, 2}, 1));
  const DeviceArray bits(Array::filled(DType::uint8, {100}, 1));
  const DeviceArray starts(Array::integers({0, 100}));
  const DeviceArray one_word(Array::filled(DType::int32, {1, 40, 1}, 1));
  const DeviceArray two_words(Array::filled(DType::int32, {1, 40, 2}, 1));
  const DeviceArray too_early(Array::filled(DType::int32, {1, 40}, 259));
  for_each_family([&](const Runtime& runtime) {
    const DeviceProblem device(problem);
    const auto fault = [&](const Mask& mask) {
      ForwardArgs args = device.args;
      args.mask = mask;
      args.lengths.max_q = 32;
      args.lengths.max_k = 200;
      return fault_of(runtime, args);
    };
    CHECK(fault({.booleans = booleans.tensor()}) == ATTNJIT_FAULT_LENGTH);
    CHECK(fault({.blocks = {cells.tensor()}}) == ATTNJIT_FAULT_LENGTH);
    CHECK(fault({.bits = {bits.tensor(), starts.tensor()}}) == ATTNJIT_FAULT_LENGTH);
    CHECK(fault({.tree = {one_word.tensor()}}) == ATTNJIT_FAULT_LENGTH);
    CHECK(fault({.tree = {two_words.tensor()}}) == 0);
    CHECK(fault({.tree = {two_words.tensor(), too_early.tensor()}}) == ATTNJIT_FAULT_POSITION);
  });
}

TEST_CASE_METHOD(Gpu, "new numbers for a mod need no new kernel") {
  Problem problem = Problem::random(DType::bf16, {1, 200, 200});
  problem.mods.score = "return cap * tanh(score / cap);";
  const Runtime runtime(shared_cache());
  for (const float cap : {1.5F, 30.F}) {
    problem.mods.inputs["cap"] = {DType::fp32, {}, {cap}};
    Problem built_in{problem.q, problem.k, problem.v};
    built_in.options.softcap = cap;
    check_matches(built_in, run(runtime, problem));
  }
  CHECK(runtime.stats().compiles + runtime.stats().disk_hits == 1);
}

TEST_CASE_METHOD(Gpu, "the scores and probabilities that a call writes out are those it used") {
  Problem problem = Problem::random(DType::fp32, {2, 50, 150, 2, 1, 16}, Mask::window(70, 0));
  problem.q_lens = {50, 31};
  problem.kv_lens = {90, 150};
  problem.sinks = Array::normal(DType::fp32, {2}, 0);
  problem.shaped.booleans = Array::coins({1, 2, 50, 150}, 0);
  DeviceProblem device(problem);
  const DeviceArray scores(DType::fp32, {2, 2, 50, 150});
  const DeviceArray probabilities(DType::fp32, {2, 2, 50, 150});
  device.args.scores = scores.tensor();
  device.args.probabilities = probabilities.tensor();
  unforced_runtime().forward(device.args);
  const Answer answer = device.answer();
  check_matches(problem, answer);

  Array expected = Array::filled(DType::fp32, {2, 2, 50, 150}, -HUGE_VALF);
  Array weights = Array::filled(DType::fp32, expected.shape, 0);
  for (std::int64_t i = 0; i < std::ssize(expected.values); ++i) {
    const RowIndex at{i / 15000, i / 150 % 50, i / 7500 % 2};
    if (!problem.sequence(at.batch).sees(at.query, i % 150) || !problem.keeps(at, i % 150))
      continue;
    const float* q = problem.q.row(at.batch, at.query, at.head);
    const double score =
        std::inner_product(q, q + 16, problem.k.row(at.batch, i % 150, 0), 0.0) / 4;
    expected.values[i] = static_cast<float>(score);
    weights.values[i] = static_cast<float>(std::exp(score - answer.lse.values[i / 150]));
  }
  CHECK(largest_difference(scores.download(), expected) < 1e-5);
  CHECK(largest_difference(probabilities.download(), weights) < 1e-5);
}

}  // namespace attnjit::test
