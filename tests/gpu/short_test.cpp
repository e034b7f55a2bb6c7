// What short calls take on Hopper: small tiles, kernels for one block of keys, and no plan.
#include "gpu/hopper_loops.hpp"
#include "resolve/steps.hpp"

namespace attnjit::test {
namespace {

/// Hides random keys from all queries, and every key of the first sequence.
Array padding_of(const Sizes& sizes) {
  Array kept = Array::coins({sizes.batch, 1, 1, sizes.kv_len}, 4);
  std::fill_n(kept.values.begin(), sizes.kv_len, 0);
  return kept;
}

}  // namespace

TEST_CASE_METHOD(Gpu, "many short sequences match in small tiles, forward and backward",
                 "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  const int tile = GENERATE(16, 32, 64);
  CAPTURE(tile);
  Problem problem = Problem::random(DType::bf16, {64, 16, 13, 4, 4, 40});
  if (tile == 16) {
    problem.shaped.booleans = padding_of(problem.sizes());
  } else if (tile == 32) {
    problem = Problem::random(DType::fp16, {128, 9, 17, 4, 2, 16}, {.is_causal = true});
    problem.options.dropout.rate = 0.25;
  } else if (tile == 64) {
    problem = Problem::random(DType::bf16, {64, 33, 7, 4, 4, 8});
    problem.bias = Array::normal(DType::bf16, {1, 4, 33, 7}, 5);
  }
  const Upstream upstream = Upstream::random(problem, 1, false);
  DeviceProblem device(problem);
  device.add_gradients(problem, upstream, {});
  const Traits traits = resolve(call_of(device.args), target()).traits();
  REQUIRE((traits.one_block && traits.tile_rows == tile));

  const Runtime runtime = unforced_runtime();
  runtime.forward(device.args);
  check_matches(problem, device.answer());
  runtime.backward(device.args, device.backward);
  check_matches(problem, upstream, device.gradients());
}

TEST_CASE_METHOD(Gpu, "small tiles take wider heads in a forward call") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  const Sizes sizes = GENERATE(Sizes{34, 16, 11, 4, 4, 256}, Sizes{34, 24, 32, 4, 4, 160},
                               Sizes{34, 50, 64, 4, 4, 128});
  Problem problem = Problem::random(DType::bf16, sizes, Mask::causal());
  problem.shaped.booleans = Array::coins({sizes.batch, 1, sizes.q_len, sizes.kv_len}, 4);
  const DeviceProblem device(problem);
  CHECK(resolve(call_of(device.args), target()).traits().family() == Family::warp);
  unforced_runtime().forward(device.args);
  check_matches(problem, device.answer());
}

TEST_CASE_METHOD(HopperLoops, "prefill matches where one block has all the keys", "[hopper]") {
  // The first 70 queries see no key.
  Problem prompt = Problem::random(DType::bf16, {3, 150, 80, 4, 2, 40}, causal);
  prompt.options.scale = -0.2F;
  const Traits narrow = check_forward(prompt);
  CHECK((narrow.one_block && narrow.block_keys == 80));

  Problem padded = Problem::random(DType::fp16, {4, 100, 97, 3, 3, 104});
  padded.shaped.booleans = padding_of(padded.sizes());
  const Traits sliced = check_forward(padded);
  CHECK((sliced.one_block && sliced.block_keys == 128));
}

TEST_CASE_METHOD(HopperLoops,
                 "prefill matches on each side of the blocks that may have all the keys") {
  const auto [keys, block] = GENERATE(std::pair(1, 80), std::pair(81, 96), std::pair(96, 96),
                                      std::pair(128, 128), std::pair(129, 0));
  const auto [head_dim, v_head_dim] = GENERATE(std::pair(64, 64), std::pair(128, 72));
  CAPTURE(keys, head_dim);
  Problem problem = Problem::random(DType::bf16, {3, 200, keys, 2, 1, head_dim, v_head_dim});
  problem.shaped.booleans = Array::coins({3, 2, 200, keys}, 4);
  problem.sinks = Array::normal(DType::fp32, {2}, 5);
  const Traits traits = check_forward(problem);
  CHECK((traits.one_block ? traits.block_keys : 0) == block);
}

TEST_CASE_METHOD(HopperLoops, "an output that has not 16 bits keeps few keys on the usual loop",
                 "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {1, 200, 77, 1, 1, 64});
  problem.quantise(
      Mode{DType::bf16, DType::bf16, DType::bf16, GENERATE(DType::fp32, DType::fp8_e4m3)}.on({}));
  CHECK_FALSE(check_forward(problem).one_block);
}

TEST_CASE_METHOD(HopperLoops, "gradients match where one block has all the keys", "[hopper]") {
  // Whole tiles of the first queries see no key, and must still get their dQ.
  const Traits lockstep =
      check_backward(Problem::random(DType::bf16, {3, 390, 77, 4, 2, 40}, causal));
  CHECK((lockstep.one_block && lockstep.tile_rows == 128));

  Problem padded = Problem::random(DType::fp16, {3, 250, 128, 2, 2, 104});
  padded.shaped.booleans = padding_of(padded.sizes());
  const Traits transposed = check_backward(padded);
  CHECK((transposed.one_block && hopper_backward_plan(transposed).staggered));
}

TEST_CASE_METHOD(HopperLoops,
                 "gradients match on each side of the block that may have all the keys") {
  const auto [head_dim, block] =
      GENERATE(std::pair(64, 128), std::pair(128, 128), std::pair(256, 64));
  const int keys = block + GENERATE(0, 1);
  const int queries = GENERATE(64, 65, 2100);  // The last makes CTAs share the block.
  CAPTURE(head_dim, keys, queries);
  Problem problem = Problem::random(DType::bf16, {1, queries, keys, 2, 1, head_dim});
  if (head_dim == 128) problem.options.dropout.rate = 0.25;
  const Traits traits = check_backward(problem);
  CHECK(traits.one_block == (keys == block));
  CHECK(traits.splits_sums() == (queries == 2100));
  if (head_dim == 64) CHECK(traits.tile_rows == (queries == 64 ? 64 : 128));
}

TEST_CASE_METHOD(HopperLoops, "a block mask keeps a call from the kernels for one block") {
  Problem problem = Problem::random(DType::bf16, {2, 100, 100, 2, 2, 32});
  problem.shaped.booleans = Array::coins({2, 1, 100, 100}, 4);
  problem.shaped.cells = Array::coins({2, 1, 4, 4}, 5);
  problem.shaped.cell_queries = problem.shaped.cell_keys = 32;
  CHECK_FALSE(check_forward(problem).one_block);
  CHECK_FALSE(check_backward(problem).one_block);
}

TEST_CASE_METHOD(HopperLoops,
                 "the few long sequences among short ones get their gradients in two passes",
                 "[hopper]") {
  constexpr int sequences = 260;
  Problem problem = Problem::random(DType::bf16, {sequences, 70, 140, 4, 2, 8}, Mask::causal());
  for (int index = 0; index < sequences; ++index) {
    problem.q_lens.push_back(index % 100 < 3 ? 70 : index % 5);
    problem.kv_lens.push_back(index % 100 < 3 ? 127 + index % 100 : index % 7);
  }
  problem.bias = Array::normal(DType::bf16, {1, 4, 70, 140}, 5);
  const Upstream upstream = Upstream::random(problem, 1, false);
  Storage storage = back_to_back();
  storage.slack = GENERATE(0, 2);
  DeviceProblem device(problem, storage);
  device.add_gradients(problem, upstream, storage);
  const Resolution resolution = resolve(backward_call_of(device), target());
  REQUIRE((resolution.traits().one_block && resolution.passes.size() == 2));

  const Runtime runtime = unforced_runtime();
  runtime.forward(device.args);
  runtime.backward(device.args, device.backward);
  check_matches(problem, upstream, device.gradients());
}

TEST_CASE_METHOD(HopperLoops,
                 "a ragged batch of few keys needs no plan, even if it understates them",
                 "[hopper]") {
  const int queries = GENERATE(1, 140);
  Problem problem = Problem::random(DType::bf16, {40, queries, 700, 2, 1, 32}, Mask::causal());
  for (int index = 0; index < 40; ++index) {
    problem.q_lens.push_back(index * 37 % (queries + 1));
    problem.kv_lens.push_back(index == 33 ? 700 : index * 53 % 257);
  }
  DeviceProblem device(problem, back_to_back());
  device.args.lengths.max_k = 256;
  device.args.sm_margin = driver().current_device().multiprocessors - 3;
  const Call call = call_of(device.args);
  CHECK(plan_steps({call, nullptr, 3, 3}, resolve(call, target())).list.size() == 1);
  unforced_runtime().forward(device.args);
  check_matches(problem, device.answer());
}

}  // namespace attnjit::test
