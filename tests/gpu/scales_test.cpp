// What caches with scales must get right beyond the random cases.
#include "gpu/fixture.hpp"
#include "resolve/resolve.hpp"

namespace attnjit::test {

TEST_CASE_METHOD(Gpu, "NVFP4 decode matches with two KV heads in a tile", "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  Problem problem = Problem::random(DType::bf16, {2, 2, 1100, 12, 4, 64}, Mask::causal());
  problem.quantise(in_format(KvFormat::nvfp4, {DType::bf16, 64, 64}));
  problem.kv_lens = {1100, 70};
  problem.descales.k = Array{DType::fp32, {1, 4, 1}, {1, -2, 0.5F, 1}};
  problem.descales.v = Array{DType::fp32, {1, 4, 1}, {2, 1, -1, 0.5F}};
  Storage storage;
  storage.page_size = GENERATE(16, 1);
  DeviceProblem device(problem, storage);
  device.args.sm_margin = driver().current_device().multiprocessors - 2;
  Runtime(shared_cache(Family::hopper)).forward(device.args);
  check_matches(problem, device.answer());
  CHECK(resolve(call_of(device.args), target(), Family::hopper).traits().tile_kv_heads == 2);
}

TEST_CASE_METHOD(Gpu, "tokens of any size keep their digits under scales of their own") {
  // The last keys, which are visited first, are far larger or smaller than all others, and have
  // no weight. The rest lie outside fp16's range too.
  const float size = GENERATE(0x1p-50F, 0x1p50F);
  const float outlier = GENERATE(0x1p-30F, 0x1p30F);
  Problem problem = Problem::random(DType::bf16, {1, 1, 700, 2, 1, 32});
  problem.options.scale = 0.2F / size;
  problem.options.batch_invariant = GENERATE(false, true);
  for (std::int64_t key = 0; key < 700; ++key) {
    float* k = problem.k.row(0, key, 0);
    k[0] = key < 500 ? 0 : -256;
    for (int i = 0; i < 32; ++i) {
      k[i] *= size;
      problem.v.row(0, key, 0)[i] *= key < 500 ? size : size * outlier;
    }
  }
  for (const int head : {0, 1}) problem.q.row(0, 0, head)[0] = 1;
  problem.quantise(native(in_format(KvFormat::token_scales, {DType::bf16, 32, 32})));
  check_each_family(problem);
}

TEST_CASE_METHOD(Gpu, "in NVFP4 decode, no Q is left in the padding of the next", "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  Problem problem = Problem::random(DType::bf16, {4, 1, 200, 4, 2, 48});
  problem.quantise(in_format(KvFormat::nvfp4, {DType::bf16, 48, 48}));
  DeviceProblem device(problem);
  device.args.sm_margin = driver().current_device().multiprocessors - 1;
  Runtime(shared_cache(Family::hopper)).forward(device.args);
  check_matches(problem, device.answer());
}

TEST_CASE_METHOD(Gpu, "every NVFP4 number reaches the output exactly") {
  // Each head has one key, whose groups go through all positive scales and all codes.
  constexpr std::array codes{6.F,  -6.F,  4.F, -4.F, 3.F,  -3.F,  2.F, -2.F,
                             1.5F, -1.5F, 1.F, -1.F, 0.5F, -0.5F, 0.F, 6.F};
  // On Hopper, more than 16 queries take converters, which have a table for each dtype.
  const auto [dtype, queries] =
      GENERATE(std::pair(DType::fp16, 1), std::pair(DType::fp16, 20), std::pair(DType::bf16, 20));
  Problem problem = Problem::random(dtype, {1, queries, 1, 16, 16, 128});
  problem.quantise(in_format(KvFormat::nvfp4, {dtype, 128, 128}));
  problem.descales.v.reset();
  for (std::size_t i = 0; i < problem.v.values.size(); ++i) {
    const auto scale = static_cast<char>(i / 16 % 127);
    problem.v.values[i] = codes.at((i + i / 16) % 16) * load(e4m3, &scale);
  }
  std::vector<float> expected;
  for (int query = 0; query < queries; ++query)
    expected.insert(expected.end(), problem.v.values.begin(), problem.v.values.end());
  for_each_family(
      [&](const Runtime& runtime) { CHECK(run(runtime, problem).out.values == expected); }, dtype);
}

TEST_CASE_METHOD(Gpu, "prefill matches over NVFP4 rows that lie between their scales", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {1, 70, 150, 2, 1, 80, 64}, Mask::causal());
  problem.quantise(in_format(KvFormat::nvfp4, {DType::bf16, 80, 64}));
  Storage storage;
  storage.scales_follow_rows = true;
  check_matches(problem, run(Runtime(shared_cache()), problem, storage));
}

TEST_CASE_METHOD(Gpu, "rows that lie between their scales match at every width") {
  // They fill one chunk of either swizzle, end within one, or take two.
  const auto [format, dim] =
      GENERATE(std::pair(KvFormat::token_scales, 128), std::pair(KvFormat::token_scales, 208),
               std::pair(KvFormat::nvfp4, 128), std::pair(KvFormat::nvfp4, 48));
  const std::int64_t queries = GENERATE(1, 70);
  Problem problem = Problem::random(DType::bf16, {2, queries, 900, 4, 2, dim}, Mask::causal());
  problem.quantise(native(in_format(format, {DType::bf16, dim, dim})));
  Storage storage;
  storage.page_size = GENERATE(0, 16);
  if (storage.page_size > 0) problem.kv_lens = {900, 77};
  storage.scales_follow_rows = true;
  check_matches(problem, run(Runtime(shared_cache()), problem, storage));
}

}  // namespace attnjit::test
