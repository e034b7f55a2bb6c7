// Each forward loop of the Hopper family, at sizes that the emulator runs in seconds. Every ring
// goes round several times, and the last tile and block of a sequence are partial.
#include "families/hopper/budget.hpp"
#include "gpu/hopper_loops.hpp"
#include "support/mods.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(HopperLoops, "prefill matches with one warpgroup, over split keys", "[hopper]") {
  const auto plan =
      hopper_plan(check_forward(Problem::random(DType::fp16, {1, 100, 2100, 2, 1, 64}, causal)));
  CHECK((plan.warpgroups == 1 && plan.split_kv && !plan.sliced_k));
}

TEST_CASE_METHOD(HopperLoops, "prefill matches with two warpgroups", "[hopper]") {
  const std::int64_t head_dim = GENERATE(128, 256);
  Problem problem = Problem::random(DType::bf16, {1, 300, 700, 4, 2, head_dim}, causal);
  problem.options.scale = -0.1F;  // Its sign is written into Q.
  const auto plan = hopper_plan(check_forward(problem));
  CHECK((plan.warpgroups == 2 && plan.ping_pong && !plan.wide_head));
}

TEST_CASE_METHOD(HopperLoops, "prefill matches with three warpgroups", "[hopper]") {
  // Tall tiles are for narrow windows, and for calls with enough of them to fill an H100.
  const Problem problem = GENERATE(true, false)
                              ? Problem::random(DType::bf16, {1, 700, 700, 2, 2, 128},
                                                {.window_left = 200, .window_right = 0})
                              : Problem::random(DType::fp16, {1, 190, 300, 68, 68, 64});
  CHECK(hopper_plan(check_forward(problem)).warpgroups == 3);
}

TEST_CASE_METHOD(HopperLoops, "prefill matches with four warpgroups, on whole and on split keys",
                 "[hopper]") {
  const bool splits = GENERATE(false, true);
  const Problem problem = splits ? Problem::random(DType::fp16, {1, 250, 1990, 2, 2, 16})
                                 : Problem::random(DType::bf16, {1, 200, 400, 68, 68, 8}, causal);
  const auto plan = hopper_plan(check_forward(problem));
  CHECK((plan.warpgroups == 4 && plan.split_kv == splits));
}

TEST_CASE_METHOD(HopperLoops, "a mask of the keys alone matches in each layout of S", "[hopper]") {
  const std::int64_t queries = GENERATE(1, 150);
  Problem problem = Problem::random(DType::bf16, {2, queries, 300, 2, 1, 32});
  problem.shaped.booleans = Array::coins({2, 1, 1, 300}, 4);
  CHECK(hopper_plan(check_forward(problem)).sliced_k == (queries == 1));
  if (queries > 1) check_backward(problem);
}

TEST_CASE_METHOD(HopperLoops, "ragged prefill matches, with tiles drawn from a counter",
                 "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {4, 260, 600, 2, 2, 64}, causal);
  problem.q_lens = {260, 0, 5, 140};
  problem.kv_lens = {600, 30, 129, 140};
  const Traits traits = check_forward(problem, back_to_back());
  CHECK((traits.spec.layout == Layout::ragged && !traits.split_kv));
}

TEST_CASE_METHOD(HopperLoops, "prefill matches under a mask that hides whole blocks", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {1, 300, 900, 2, 2, 64});
  Array& seen = problem.shaped.booleans.emplace(Array::filled(DType::boolean, {1, 1, 300, 900}, 0));
  for (int i = 0; i < std::ssize(seen.values); ++i)
    seen.values[i] = (i / 900 / 128 + i % 900 / 150) % 3 == 0 ? 0 : 1;
  CHECK(check_forward(problem).spec.is_sparse());
}

TEST_CASE_METHOD(HopperLoops, "each warpgroup takes its own blocks of small cells", "[hopper]") {
  const auto [queries, keys] = GENERATE(std::pair(64, 64), std::pair(96, 24));
  Problem problem = Problem::random(DType::bf16, {1, 400, 1500, 2, 2, 64});
  problem.shaped = {.cells = Array::coins({1, 2, 400 / queries + 1, 1500 / keys + 1}, 1, 0.25),
                    .cell_queries = queries,
                    .cell_keys = keys};
  CHECK(hopper_plan(check_forward(problem)).warpgroups == 3);
}

TEST_CASE_METHOD(HopperLoops, "a mask matches whose bits overflow their room", "[hopper]") {
  // Its 576 cells are all partial, and there are slots for about 500.
  Problem problem = Problem::random(DType::bf16, {1, 1536, 1536, 1, 1, 64});
  problem.shaped.booleans = Array::coins({1, 1, 1536, 1536}, 1, 0.01);
  CHECK(check_forward(problem).reads_mask_bits);
}

TEST_CASE_METHOD(HopperLoops, "a given block mask is refined by the bits of its partial cells") {
  const bool ragged = GENERATE(false, true);
  Problem problem = Problem::random(DType::bf16, {2, 1100, 2100, 16, 4, 64});
  if (ragged) {
    problem.q_lens = {1100, 970};
    problem.kv_lens = {1300, 2100};
  }
  Spec spec;
  add_shared_mask_mod(spec);
  problem.mods = host_mods(spec, problem.sizes(), 2);
  Array cells = Array::coins({ragged ? 2 : 1, 1, 9, 9}, 1, 0.7);
  cells.dtype = DType::uint8;
  cells.values[0] = ATTNJIT_CELL_FULL;
  problem.shaped = {.cells = cells, .cell_queries = 128, .cell_keys = 256};
  const Storage storage = ragged ? back_to_back() : Storage{};
  check_forward(problem, storage);
  CHECK(resolve(call_of(DeviceProblem(problem, storage).args), target()).passes[0].evaluates_mask);
}

TEST_CASE_METHOD(HopperLoops, "prefill matches with a bias from shared memory", "[hopper]") {
  // Each axis is broadcast in some case. Groups of three leave the last rows of a tile unused.
  const auto [dtype, batches, heads, queries] =
      GENERATE(std::tuple(DType::bf16, 1, 6, 150), std::tuple(DType::bf16, 2, 1, 150),
               std::tuple(DType::fp32, 2, 6, 1));
  CAPTURE(batches, heads, queries);
  Problem problem = Problem::random(DType::bf16, {2, 150, 520, 6, 2, 64}, causal);
  problem.bias = Array::normal(dtype, {batches, heads, queries, 520}, 5);
  problem.bias->values[3] = -HUGE_VALF;
  CHECK(hopper_plan(check_forward(problem)).stages_bias);
}

TEST_CASE_METHOD(HopperLoops, "prefill matches with an aligned copy of its bias", "[hopper]") {
  // The second bias has its heads innermost, as T5's lookup leaves them, and Q, K and V are padded.
  const auto [dtype, heads, order, head_dim] =
      GENERATE(std::tuple(DType::fp32, 1, std::array{0, 1, 2, 3}, 64),
               std::tuple(DType::bf16, 2, std::array{0, 2, 3, 1}, 60));
  Problem problem = Problem::random(DType::bf16, {16, 300, 1001, 2, 1, head_dim});
  problem.bias = Array::normal(dtype, {1, heads, 300, 1001}, 5);
  Storage storage;
  storage.bias.order = order;
  CHECK(hopper_plan(check_forward(problem, storage)).stages_bias);
}

TEST_CASE_METHOD(HopperLoops, "a copy of a bias keeps clear of the plan behind it", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {24, 256, 1023, 2, 1, 64});
  problem.bias = Array::normal(DType::bf16, {24, 1, 1, 1023}, 5);
  DeviceProblem device(problem, back_to_back());
  const Runtime runtime = unforced_runtime();
  const std::size_t bytes = runtime.query(device.args).workspace_bytes;
  // The copy starts at the next cache line, so this workspace leaves it the least room.
  const DeviceBuffer memory(bytes + 16);
  device.args.workspace = {memory.data() + 16, bytes};
  REQUIRE(resolve(call_of(device.args), target()).repacking);
  runtime.forward(device.args);
  check_matches(problem, device.answer(), 600);
}

TEST_CASE_METHOD(HopperLoops, "FP8 prefill matches, with two-level accumulation", "[hopper]") {
  const bool long_keys = GENERATE(false, true);
  const auto plan = hopper_plan(
      check_forward(quantised(modes[0], {1, 260, long_keys ? 1300 : 600, 2, 1, 128}, causal)));
  CHECK((plan.two_level && plan.converter_warpgroup == long_keys));
}

TEST_CASE_METHOD(HopperLoops, "8-bit decode matches with sliced-K", "[hopper]") {
  // K is widened in registers under a 16-bit Q, and multiplied as it is under an 8-bit one.
  const auto [mode, head_dim] =
      GENERATE(std::pair(0, 128), std::pair(1, 64), std::pair(2, 128), std::pair(8, 128));
  Problem problem = quantised(modes[mode], {3, 3, 1500, 8, 2, head_dim}, causal);
  problem.kv_lens = {1500, 70, 900};
  for (const int page_size : {16, 1})
    CHECK(hopper_plan(check_forward(problem, in_pages(page_size))).sliced_k);
}

TEST_CASE_METHOD(HopperLoops, "8-bit decode matches with two KV heads in a tile", "[hopper]") {
  const int mode = GENERATE(1, 2);
  Problem problem = quantised(modes[mode], {2, 2, 1500, 12, 4, 64}, causal);
  problem.kv_lens = {1500, 70};
  for (std::optional<Array>* descale : {&problem.descales.k, &problem.descales.v}) {
    const float fit = descale->value().values[0];
    *descale = Array{DType::fp32, {1, 4, 1}, {fit, -2 * fit, fit / 2, fit}};
  }
  CHECK(check_forward(problem, in_pages(mode == 1 ? 16 : 1)).tile_kv_heads == 2);
}

TEST_CASE_METHOD(HopperLoops, "8-bit caches match where converter warps widen them", "[hopper]") {
  const auto [mode, queries] = GENERATE(std::pair(1, 200), std::pair(2, 200), std::pair(5, 12));
  Problem problem = quantised(modes[mode], {2, queries, 1000, 4, 2, 128}, causal);
  problem.kv_lens = {1000, 333};
  const Traits traits = check_forward(problem, in_pages(mode == 1 ? 1 : 32));
  const auto operands = hopper::Operands::of(traits.spec, hopper_plan(traits));
  CHECK((hopper_plan(traits).converter_warpgroup && operands.converts_values));
  CHECK(operands.converts_keys == !is_quantised(problem.q.dtype));
  CHECK(traits.split_kv == (queries == 12));
}

TEST_CASE_METHOD(HopperLoops, "dropout matches whether or not two lanes share their draws",
                 "[hopper]") {
  // So few queries keep a group's heads packed in one tile.
  const std::int64_t queries = GENERATE(141, 70);
  Problem problem = Problem::random(DType::bf16, {1, queries, 200, 4, 2, 64});
  problem.options.dropout.rate = queries == 70 ? 0.7 : 0.1;
  problem.dropout_seed = 11;
  check_forward(problem);
  if (queries == 141) check_backward(problem);
}

TEST_CASE_METHOD(HopperLoops, "wide heads match, with two warpgroups on each row", "[hopper]") {
  const auto plan =
      hopper_plan(check_forward(Problem::random(DType::fp16, {1, 150, 300, 2, 2, 512}, causal)));
  CHECK((plan.wide_head && !plan.split_kv && !plan.values_in_keys));
}

TEST_CASE_METHOD(HopperLoops, "MLA matches, with V in K", "[hopper]") {
  const auto [eight_bit, page_size] =
      GENERATE(std::pair(false, 64), std::pair(false, 1), std::pair(true, 64));
  Problem problem = Problem::random(DType::bf16, {2, 1, 700, 80, 1, 576, 512});
  if (eight_bit) problem.quantise(modes[1].on({}));
  problem.share_values();
  problem.kv_lens = {700, 200};
  Storage storage = in_pages(page_size);
  storage.values_in_keys = true;
  storage.q_rope_dim = page_size == 1 ? 64 : 0;
  const auto plan = hopper_plan(check_forward(problem, storage));
  CHECK((plan.values_in_keys && plan.mla != eight_bit && plan.converter_warpgroup == eight_bit));
}

TEST_CASE_METHOD(HopperLoops, "a wide V in K is cleared only after every warp has its S",
                 "[hopper]") {
  // Each tile has one block, with rows to clear. So the emulator sees many orders of the warps.
  Problem problem = Problem::random(DType::bf16, {2, 256, 31, 8, 1, 512, 512});
  problem.share_values();
  problem.kv_lens = {3, 10};
  problem.bias = Array::normal(DType::bf16, {1, 1, 256, 31}, 1);  // The MLA loop takes none.
  Storage storage;
  storage.values_in_keys = true;
  const auto plan = hopper_plan(check_forward(problem, storage));
  CHECK((plan.values_in_keys && !plan.mla));
}

TEST_CASE_METHOD(HopperLoops, "split decode matches over a dense cache and pages", "[hopper]") {
  const int page_size = GENERATE(0, 1, 16, 256);
  Problem problem = Problem::random(DType::bf16, {3, 1, 1900, 4, 1, 128});
  if (page_size > 0) problem.kv_lens = {1900, 0, 700};
  const Traits traits = check_forward(problem, in_pages(page_size));
  CHECK((traits.split_kv && hopper_plan(traits).sliced_k));
  CHECK(traits.spec.layout == (page_size > 0 ? Layout::paged : Layout::dense));
}

TEST_CASE_METHOD(HopperLoops, "a mixed batch matches, with its long sequences split", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {4, 150, 2500, 2, 1, 64}, causal);
  problem.q_lens = {1, 150, 70, 3};
  problem.kv_lens = {2500, 150, 1700, 40};
  Storage storage = in_pages(GENERATE(1, 16));
  storage.ragged_q = true;
  const Traits traits = check_forward(problem, storage);
  CHECK((traits.is_planned() && !traits.split_kv));
}

}  // namespace attnjit::test
