// Calls on 16-bit tensors that attend on 8-bit copies of them.
#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"
#include "harness/quantized.hpp"
#include "resolve/resolve.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

class Quantize : public Gpu {
 protected:
  /// Each column of K has a mean that dwarfs the rest of it, as in real models, and each token a
  /// size of its own. So a copy that is not smoothed, or has another row's descale, is far off.
  static Problem uneven(DType codes, const Sizes& sizes, const Mask& mask = {},
                        DType dtype = DType::bf16) {
    Problem problem = Problem::random(native(dtype), sizes, mask);
    const Array means = Array::normal(DType::fp32, {sizes.kv_heads * sizes.head_dim + 1}, 7, 3);
    for (Array* array : {&problem.q, &problem.k, &problem.v}) {
      const auto token = static_cast<std::size_t>(array->shape[2] * array->shape[3]);
      for (std::size_t i = 0; i < array->values.size(); ++i) {
        const float size = 0.5F + static_cast<float>(i / token / 50 % 4) / 3;
        const float mean = array == &problem.k ? means.values[i % token] : 0;
        array->values[i] = round_to(array->dtype, array->values[i] * size + mean);
      }
    }
    problem.options.quantize = dtype_names.of(native(codes));
    return problem;
  }

  static Traits kernel_of(const ForwardArgs& args, std::optional<Family> family) {
    return resolve(call_of(args), target(), Settings::gather({.family = family}).forced).traits();
  }

  /// Returns the main kernel.
  static Traits check(const Problem& problem, const Storage& storage = {},
                      std::optional<Family> family = {}) {
    const DeviceProblem device(problem, storage);
    Runtime(shared_cache(family)).forward(device.args);
    const Traits kernel = kernel_of(device.args, family);
    const Verdict verdict =
        judge_quantized(problem, is_quantised(kernel.spec.v_dtype()), device.answer(), 400);
    CAPTURE(kernel_name(kernel), verdict.text());
    CHECK(verdict.passed());
    return kernel;
  }

  static constexpr Mask causal{.is_causal = true};
};

}  // namespace

TEST_CASE_METHOD(Quantize, "a call that quantises matches on a ragged batch", "[instructions]") {
  Problem problem = uneven(DType::int8, {4, 140, 300, 4, 2, 24}, causal);
  problem.q_lens = {140, 0, 3, 20};
  problem.kv_lens = {300, 9, 129, 0};
  Storage storage;
  storage.ragged_q = storage.ragged_kv = true;
  check(problem, storage);
}

TEST_CASE_METHOD(Quantize, "a call that quantises takes the loop for long prefill", "[hopper]") {
  if (!target().is_hopper()) skip("the GPU is no Hopper");
  Problem problem = uneven(e4m3, {1, 270, 600, 6, 1, 32});
  problem.options.fast_softmax = true;
  CHECK(hopper_plan(check(problem, {}, Family::hopper)).transposed_first);
}

TEST_CASE_METHOD(Quantize, "a call that quantises matches at each head dim, in each family") {
  const DType codes = GENERATE(DType::fp8_e4m3, DType::int8);
  const auto [dtype, head_dim, v_head_dim] =
      GENERATE(std::tuple(DType::fp16, 5, 7), std::tuple(DType::bf16, 72, 72),
               std::tuple(DType::bf16, 128, 128), std::tuple(DType::fp16, 256, 256));
  CAPTURE(codes, head_dim);
  const Problem problem = uneven(codes, {2, 150, 400, 4, 2, head_dim, v_head_dim}, causal, dtype);
  for (const Family family : {Family::hopper, Family::warp, Family::simt}) {
    if (family != Family::hopper || target().is_hopper()) check(problem, {}, family);
  }
}

TEST_CASE_METHOD(Quantize, "a call that quantises matches with each feature") {
  const DType codes = GENERATE(DType::fp8_e4m3, DType::int8);
  const std::string feature = GENERATE("softcap", "sinks", "max_scores", "score_mod", "bias",
                                       "decode", "strides", "left pads", "fp32 out");
  CAPTURE(codes, feature);
  const Sizes sizes{2, feature == "decode" ? 1 : 130, 4500, 4, 2, 32};
  Problem problem = uneven(codes, sizes, feature == "decode" ? Mask{} : Mask::window(300, 0));
  Storage storage;
  // The first four would notice that K was smoothed.
  if (feature == "softcap") problem.options.softcap = 3;
  if (feature == "sinks") problem.sinks = Array::normal(DType::fp32, {sizes.heads}, 3, 4);
  if (feature == "max_scores") problem.options.max_scores = {nullptr, DType::fp32, {sizes.heads}};
  if (feature == "score_mod") {
    problem.mods.score = "return score < 0 ? score / 2 : score;";
    problem.mods.modify = [](double score, const Place&) { return score < 0 ? score / 2 : score; };
  }
  if (feature == "bias") problem.bias = Array::normal(problem.q.dtype, {1, 1, 130, 4500}, 5);
  if (feature == "strides") {
    storage.q = storage.out = {.padding = 3, .offset = 1};
    storage.k = {.order = {3, 0, 2, 1}};
    storage.v = {.step = 2};
  }
  if (feature == "left pads") {
    problem.kv_lens = {4500, 777};
    problem.left_pads = {3, 200};
  }
  if (feature == "fp32 out") problem.out_dtype = DType::fp32;
  check(problem, storage);
}

TEST_CASE_METHOD(Quantize, "random calls that quantise match") {
  const int kind = GENERATE(range(0, 4));
  const int dim = std::array{128, 64, 40, 192}.at(kind);
  const Spec spec = native(Spec{.dtype = kind == 1 ? DType::fp16 : DType::bf16,
                                .head_dim = dim,
                                .v_head_dim = std::min(dim, 128),
                                .mask = static_cast<MaskKind>(kind),
                                .layout = kind == 3 ? Layout::dense : Layout::ragged,
                                .alibi = kind == 2});
  RandomCases cases(seed_of(spec));
  for (int index = 0; index < 16; ++index) {
    RandomCase drawn = cases.draw(spec, index < 12 ? 8 : 1);
    drawn.problem.append = {};
    drawn.storage.indexed_cache = false;
    drawn.problem.options.quantize = dtype_names.of(native(index % 2 == 0 ? e4m3 : DType::int8));
    CAPTURE(config_entry(spec), index, drawn.describe());
    check(drawn.problem, drawn.storage);
  }
}

TEST_CASE_METHOD(Quantize, "a call that quantises takes tensors of zeros") {
  Problem problem = uneven(GENERATE(DType::fp8_e4m3, DType::int8), {1, 130, 200, 2, 2, 32});
  std::ranges::fill((problem.*GENERATE(&Problem::q, &Problem::k, &Problem::v)).values, 0);
  check(problem);
}

}  // namespace attnjit::test
