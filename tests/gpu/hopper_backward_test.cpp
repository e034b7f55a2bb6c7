// Each backward loop of the Hopper family, at sizes that the emulator runs in seconds.
#include "gpu/hopper_loops.hpp"
#include "support/mods.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(HopperLoops, "gradients match with 128 keys a block", "[hopper]") {
  const std::int64_t head_dim = GENERATE(64, 128);
  const Traits traits =
      check_backward(Problem::random(DType::bf16, {1, 300, 550, 2, 1, head_dim}, causal));
  CHECK((traits.block_keys == 128 && hopper_backward_plan(traits).stages_dq));
  CHECK(hopper_backward_plan(traits).overlaps_steps == (head_dim == 128));
}

TEST_CASE_METHOD(HopperLoops, "gradients match where warpgroups share 64 keys", "[hopper]") {
  const std::int64_t head_dim = GENERATE(128, 256);
  Problem problem = Problem::random(DType::fp16, {2, 200, 300, 2, 1, head_dim, 256});
  problem.q_lens = {200, 30};
  problem.kv_lens = {300, 100};
  problem.bias = Array::normal(DType::fp16, {2, 2, 200, 300}, 5);
  problem.options.softcap = 5;
  const Traits traits = check_backward(problem, back_to_back(), /*may_store_ds=*/false);
  CHECK((traits.block_keys == 64 && !traits.stores_ds));
  CHECK(hopper_backward_plan(traits).stages_dq == (head_dim == 128));
}

TEST_CASE_METHOD(HopperLoops, "gradients match in a batch of over a thousand sequences") {
  constexpr int sequences = 1100;
  Problem problem = Problem::random(DType::bf16, {sequences, 130, 200, 2, 1, 8}, causal);
  // The keys of a sequence with no queries count as unused.
  for (int index = 0; index < sequences; ++index) {
    problem.q_lens.push_back(index % 211 == 0 ? 130 : index % 3);
    problem.kv_lens.push_back(index % 157 == 0 ? 200 : index % 5);
  }
  Storage storage = back_to_back();
  storage.slack = GENERATE(0, 3);
  CHECK_FALSE(check_backward(problem, storage).one_block);
}

TEST_CASE_METHOD(HopperLoops, "gradients match where dS is stored", "[hopper]") {
  Problem problem = Problem::random(DType::fp16, {2, 200, 300, 3, 1, 256}, causal);
  problem.q_lens = {200, 30};
  problem.kv_lens = {300, 100};
  problem.bias = Array::normal(DType::fp16, {2, 3, 200, 300}, 5);
  CHECK(check_backward(problem, back_to_back()).stores_ds);
}

TEST_CASE_METHOD(HopperLoops, "gradients match where slopes follow P to the warpgroup of dS",
                 "[hopper]") {
  const Sizes sizes{1, 200, 150, 2, 1, 136, 40};
  Problem problem = Problem::random(DType::fp16, sizes, causal);
  Spec with_mod{.backward = true};
  const int passed = GENERATE(0, 1, 2);  // The softcap's slopes; the mod's; both, with its scores.
  CAPTURE(passed);
  if (passed == 1) add_score_mod(with_mod);
  if (passed == 2) add_learned_mod(with_mod);
  problem.mods = host_mods(with_mod, sizes, 1);
  if (passed != 1) problem.options.softcap = 5;
  if (passed != 0) problem.options.dropout.rate = 0.25;
  if (passed == 0) problem.bias = Array::normal(DType::fp16, {1, 2, 200, 150}, 5);
  CHECK(check_backward(problem).stores_ds);
}

TEST_CASE_METHOD(HopperLoops, "gradients match where the room for dS follows max_k", "[hopper]") {
  const Sizes sizes{4, 130, 200, 2, 2, 136, 40};
  Problem problem = Problem::random(DType::fp16, sizes, causal);
  problem.q_lens = {100, 130, 0, 70};
  problem.kv_lens = {100, 200, 50, 129};
  Spec with_mod{.backward = true};
  add_score_mod(with_mod);
  problem.mods = host_mods(with_mod, sizes, 1);
  const int max_k = GENERATE(200, 100);  // The second leaves two sequences above it.
  constexpr std::size_t room = std::size_t{40} * device::stored_d_s_bytes;
  CHECK(check_rounds(problem, room, back_to_back(), max_k).max_keys == max_k);
}

TEST_CASE_METHOD(HopperLoops, "gradients match where dS is stored in several rounds", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {2, 280, 330, 3, 3, 136, 40}, Mask::window(70, 9));
  problem.options.softcap = 5;
  problem.options.dropout.rate = 0.25;
  constexpr std::size_t slab_bytes = std::size_t{4} * device::stored_d_s_bytes;
  CHECK(check_rounds(problem, 20 * slab_bytes) == Rounds{.kv_heads = 2, .turns = 1});
  CHECK(check_rounds(problem, 4 * slab_bytes) == Rounds{.kv_heads = 1, .turns = 3});
}

TEST_CASE_METHOD(HopperLoops, "gradients match where dQ comes a step late", "[hopper]") {
  // An odd number of steps leaves the next block with the other warpgroup's turn at a third chunk.
  Problem deepseek = Problem::random(DType::fp16, {2, 200, 300, 3, 1, 192, 128}, causal);
  deepseek.q_lens = {200, 30};
  deepseek.kv_lens = {300, 100};
  const Traits wide = check_backward(deepseek, back_to_back());
  CHECK((hopper_backward_plan(wide).staggered && wide.tile_rows == 48));

  for (const Mask& mask : {Mask{}, Mask::window(-1, 1200)}) {
    const Traits tall =
        check_backward(Problem::random(DType::bf16, {1, 1300, 140, 1, 1, 104}, mask));
    CHECK((hopper_backward_plan(tall).staggered && tall.tile_rows == 80));
  }
}

}  // namespace attnjit::test
