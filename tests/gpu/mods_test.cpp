// What a mod's source means, by running it.
#include <numeric>

#include "gpu/fixture.hpp"
#include "support/mixed_mods.hpp"

namespace attnjit::test {
namespace {

/// Each head has one of the mods. The scores are whole sixteenths, so that no rounding can move one
/// across a step of its mod.
Problem with_mod_for_each_head(DType dtype, std::span<const MixedMod> mods) {
  Problem problem = Problem::random(dtype, {1, 40, 70, std::ssize(mods), 1, 16});
  for (Array* array : {&problem.q, &problem.k}) {
    for (float& value : array->values) value = std::round(2 * value) / 2;
  }
  problem.mods.score = by_head(mods);
  problem.mods.modify = [=](double score, const Place& at) {
    return mods[at.head].on_host(static_cast<float>(score), static_cast<int>(at.query),
                                 static_cast<int>(at.key));
  };
  return problem;
}

}  // namespace

TEST_CASE_METHOD(Gpu, "a mod's score is a float under every operator", "[features]") {
  check_each_family(with_mod_for_each_head(native(DType::fp16), operator_mods));
}

TEST_CASE_METHOD(Gpu, "a mod's functions take integers beside floats", "[features]") {
  const Problem problem = with_mod_for_each_head(DType::fp32, function_mods);
  const Sizes sizes = problem.sizes();
  const DeviceArray written(DType::fp32, {1, sizes.heads, sizes.q_len, sizes.kv_len});
  DeviceProblem device(problem);
  device.args.scores = written.tensor();
  unforced_runtime().forward(device.args);
  const Array scores = written.download();
  for (std::int64_t head = 0; head < sizes.heads; ++head) {
    double worst = 0;
    for (std::int64_t query = 0; query < sizes.q_len; ++query) {
      const float* q = problem.q.row(0, query, head);
      for (std::int64_t key = 0; key < sizes.kv_len; ++key) {
        const double product = std::inner_product(q, q + 16, problem.k.row(0, key, 0), 0.0) / 4;
        const double wanted = problem.score({0, query, head}, key, product).value;
        worst = std::max(worst, distance(scores.broadcast(0, head, query, key), wanted) /
                                    (1 + std::abs(wanted)));
      }
    }
    CAPTURE(function_mods.at(head).source);
    CHECK(worst < 1e-5);
  }
}

TEST_CASE_METHOD(Gpu, "a mod's derivative takes the score as a float too") {
  Problem problem = Problem::random(native(DType::bf16), {1, 40, 70, 2, 1, 16});
  problem.mods.score = "return key <= query ? score * score / 2 : 0;";
  problem.mods.derivative = "return key <= query ? score : 0;";
  problem.mods.modify = [](double x, const Place& at) {
    return at.key <= at.query ? x * x / 2 : 0;
  };
  problem.mods.differentiate = [](double x, const Place& at) { return at.key <= at.query ? x : 0; };
  const Upstream upstream = Upstream::random(problem, 0);
  DeviceProblem device(problem);
  device.add_gradients(problem, upstream);
  for_each_family(
      [&](const Runtime& runtime) {
        runtime.forward(device.args);
        runtime.backward(device.args, device.backward);
        check_matches(problem, upstream, device.gradients());
      },
      problem.q.dtype, true);
}

TEST_CASE_METHOD(Gpu, "a 64-bit index past a mod's tensor reads its last element") {
  Problem problem = Problem::random(native(DType::bf16), {1, 5, 70, 2, 1, 16});
  problem.mods.score = "return score + table(int64_t(key % 2) << 32);";
  problem.mods.inputs["table"] = {DType::fp32, {3}, {0, 1, 2}};
  problem.mods.modify = [](double score, const Place& at) {
    return score + (at.key % 2 == 1 ? 2 : 0);
  };
  check_each_family(problem);
}

}  // namespace attnjit::test
