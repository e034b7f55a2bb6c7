// Rows that a few keys dominate. The usual accuracy rule is loose there, so these tests hold the
// kernels to an ideal fused one with an exact running maximum.
#include <random>

#include "gpu/fixture.hpp"

namespace attnjit::test {
namespace {

constexpr double allowed_ratio = 1.15;

struct Regime {
  std::string_view name{};  // NOLINT(readability-redundant-member-init)
  float deviation = 1;      ///< Of the scores.
  float sink_lead = 0;      ///< What the first `sink_keys` score above the rest.
  int sink_keys = 1;
  float favourite_lead = 0;  ///< What one key of each query scores above the rest.
  float v_mean = 0;          ///< Makes the gradients small differences of large terms.

  Problem problem(DType dtype, const Sizes& sizes) const {
    Problem problem = Problem::random(DType::fp32, sizes, Mask::causal());
    const auto root = static_cast<float>(std::sqrt(sizes.head_dim));
    std::mt19937 random(0);
    for (std::int64_t batch = 0; batch < sizes.batch; ++batch) {
      for (std::int64_t row = 0; row < sizes.q_len * sizes.heads; ++row) {
        const std::int64_t seen = row / sizes.heads + sizes.kv_len - sizes.q_len + 1;
        const float* favourite =
            problem.k.row(batch, static_cast<std::int64_t>(random()) % seen, 0);
        float* q = problem.q.row(batch, row / sizes.heads, row % sizes.heads);
        for (std::int64_t i = 0; i < sizes.head_dim; ++i)
          q[i] = q[i] * deviation + favourite[i] * favourite_lead / root;
        if (sink_lead != 0) q[0] = 2;
      }
      for (std::int64_t key = 0; sink_lead != 0 && key < sizes.kv_len; ++key)
        *problem.k.row(batch, key, 0) = key < sink_keys ? sink_lead * root / 2 : 0;
    }
    for (float& value : problem.v.values) value += v_mean;
    for (Array* array : {&problem.q, &problem.k, &problem.v}) {
      array->dtype = dtype;
      for (float& value : array->values) value = round_to(dtype, value);
    }
    return problem;
  }
};

constexpr std::array regimes{
    Regime{.name = "normal"},
    Regime{.name = "deviation 3", .deviation = 3},
    Regime{.name = "deviation 16", .deviation = 16},
    Regime{.name = "a sink 6 above, V near 3", .sink_lead = 6, .v_mean = 3},
    Regime{.name = "a sink 8 above", .sink_lead = 8},
    Regime{.name = "a sink 12 above, V near 3", .sink_lead = 12, .v_mean = 3},
    Regime{.name = "four sinks", .sink_lead = 10, .sink_keys = 4},
    Regime{.name = "a favourite 8 above", .favourite_lead = 8},
};

class Peaked : public Gpu {
 protected:
  static void check_output(const Problem& problem, const Storage& storage = {}) {
    const FusedYardstick yardstick = output_yardstick(problem);
    for_each_family(
        [&](const Runtime& runtime) {
          DeviceProblem device(problem, storage);
          // One worker meets the first keys last, under a reference from other keys.
          device.args.sm_margin = driver().current_device().multiprocessors - 1;
          runtime.forward(device.args);
          const Answer answer = device.answer();
          CHECK(yardstick.ratio(answer.out) <= allowed_ratio);
          check_matches(problem, answer, 100);
        },
        problem.q.dtype);
  }

  /// In each regime, with one KV head. adapt(problem) makes it a call for another loop.
  static void check_outputs(DType dtype, const Sizes& sizes,
                            const std::function<void(Problem&)>& adapt,
                            const Storage& storage = {}) {
    for (const Regime& regime : regimes) {
      CAPTURE(regime.name, dtype_name(dtype), sizes.q(), sizes.v());
      Problem problem = regime.problem(native(dtype), sizes);
      adapt(problem);
      check_output(problem, storage);
    }
  }

  static void check_gradients(const Problem& problem) {
    const Upstream upstream = Upstream::random(problem, 0);
    DeviceProblem device(problem);
    device.add_gradients(problem, upstream);
    const auto yardsticks = gradient_yardsticks(problem, upstream);
    for_each_family(
        [&](const Runtime& runtime) {
          runtime.forward(device.args);
          runtime.backward(device.args, device.backward);
          const Gradients got = device.gradients();
          CHECK(yardsticks[0].ratio(got.d_q) <= allowed_ratio);
          CHECK(yardsticks[1].ratio(got.d_k) <= allowed_ratio);
          CHECK(yardsticks[2].ratio(got.d_v) <= allowed_ratio);
        },
        problem.q.dtype, true);
  }

  static void as_is(Problem& /*problem*/) {}
};

}  // namespace

TEST_CASE_METHOD(Peaked, "a key far above the rest gives its value to the bit", "[features]") {
  for (const float lead : {24.F, 30.F, 60.F}) {
    Problem problem =
        Regime{.sink_lead = lead}.problem(native(DType::bf16), {1, 200, 400, 1, 1, 32});
    // Next to a tiny value, the other keys would still count.
    for (float& value : problem.v.values) value = std::abs(value) < 0.125F ? 1 : value;
    for_each_family(
        [&](const Runtime& runtime) {
          const Array out = run(runtime, problem).out;
          int differing = 0;
          for (std::size_t i = 0; i < out.values.size(); ++i)
            differing += out.values[i] != problem.v.values[i % 32] ? 1 : 0;
          CHECK(differing == 0);
        },
        problem.q.dtype);
  }
}

TEST_CASE_METHOD(Peaked, "peaked rows are as exact as under a true row max", "[features]") {
  check_outputs(DType::bf16, {1, 200, 400, 1, 1, 32}, as_is);
}

TEST_CASE_METHOD(Peaked, "peaked prefill is as exact as under a true row max") {
  check_outputs(DType::bf16, {1, 300, 600, 2, 1, 128}, as_is);
  check_outputs(DType::fp16, {1, 300, 1000, 2, 1, 64}, as_is);
  check_outputs(DType::bf16, {1, 300, 500, 1, 1, 256}, as_is);
}

TEST_CASE_METHOD(Peaked, "peaked rows are as exact with learned sinks, dropout and rarer masks") {
  const Sizes sizes{1, 300, 500, 2, 1, 64};
  check_outputs(DType::bf16, sizes,
                [](Problem& problem) { problem.sinks = Array::normal(DType::fp32, {2}, 0); });
  check_outputs(DType::bf16, sizes, [](Problem& problem) { problem.options.mask.prefix = 7; });
  check_outputs(DType::bf16, sizes, [](Problem& problem) { problem.options.dropout.rate = 0.5; });
}

TEST_CASE_METHOD(Peaked, "peaked decode is as exact as under a true row max") {
  check_outputs(DType::bf16, {20, 4, 600, 8, 1, 128}, as_is);
  Storage latent;
  latent.values_in_keys = true;
  check_outputs(
      DType::bf16, {8, 1, 200, 64, 1, 576, 512}, [](Problem& problem) { problem.share_values(); },
      latent);
}

TEST_CASE_METHOD(Peaked, "peaked rows over an 8-bit cache are as exact as under a true row max") {
  const Spec spec = Mode{DType::fp16, DType::int8, DType::int8, DType::fp16}.on({});
  const auto quantise = [&](Problem& problem) { problem.quantise(spec); };
  check_outputs(DType::fp16, {1, 300, 500, 1, 1, 128}, quantise);
  check_outputs(DType::fp16, {40, 1, 400, 16, 1, 128}, quantise);
}

TEST_CASE_METHOD(Peaked, "peaked rows and their gradients keep the bound of fp32", "[fp32]") {
  const std::int64_t head_dim = GENERATE(64, 128);
  for (const Regime& regime : regimes) {
    CAPTURE(regime.name, head_dim);
    const Problem problem = regime.problem(DType::fp32, {1, 100, 300, 2, 1, head_dim});
    const Upstream upstream = Upstream::random(problem, 0);
    DeviceProblem device(problem);
    device.add_gradients(problem, upstream);
    for_each_family(
        [&](const Runtime& runtime) {
          runtime.forward(device.args);
          check_matches(problem, device.answer());
          runtime.backward(device.args, device.backward);
          check_matches(problem, upstream, device.gradients());
        },
        DType::fp32, true);
  }
}

TEST_CASE_METHOD(Peaked, "a long sum of like terms does not shrink in fp32", "[fp32][hardware]") {
  // Tensor cores round towards 0. With one worker, no split of the keys shortens the sums.
  const Problem problem = Regime{.v_mean = 3}.problem(DType::fp32, {1, 300, 30'000, 1, 1, 64});
  for_each_family(
      [&](const Runtime& runtime) {
        DeviceProblem device(problem);
        device.args.sm_margin = driver().current_device().multiprocessors - 1;
        runtime.forward(device.args);
        check_matches(problem, device.answer(), 50);
      },
      DType::fp32);
}

TEST_CASE_METHOD(Peaked, "gradients of peaked rows are as exact as under a true row max",
                 "[hardware]") {
  const DType dtype = GENERATE(DType::bf16, DType::fp16);
  for (const Regime& regime : regimes) {
    CAPTURE(regime.name, dtype_name(dtype));
    // A sink's row of dK has most of the error, so it takes many sequences to measure that.
    check_gradients(regime.problem(native(dtype), {16, 64, 300, 1, 1, 64}));
  }
}

}  // namespace attnjit::test
