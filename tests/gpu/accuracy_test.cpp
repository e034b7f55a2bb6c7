#include <cmath>

#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"
#include "support/hash.hpp"
#include "support/mods.hpp"

namespace attnjit::test {
namespace {

class Random : public Gpu {
 protected:
  /// Cases of a spec, in each family.
  static void check(const Spec& spec, int count = 50) {
    RandomCases cases(seed_of(spec));
    for (int index = 0; index < count; ++index) {
      const RandomCase drawn = cases.draw(spec, 8);
      DeviceProblem device(drawn.problem, drawn.storage);
      // With few workers, each takes many tiles.
      device.args.sm_margin =
          cases.pick({0, driver().current_device().multiprocessors - cases.between(1, 5)});
      const DeviceArray fault(Array::integers({0}));
      device.args.fault = fault.tensor();
      CAPTURE(config_entry(spec), index, drawn.describe(), device.args.sm_margin);
      for_each_family([&](const Runtime& runtime) {
        runtime.forward(device.args);
        check_matches(drawn.problem, device.answer(), 200);
        device.poison_outputs();
      });
      CHECK(fault.download().values[0] == 0);
    }
  }

  /// Four specs of these dims. Over all `shift`s, each layout meets each mask, and score features
  /// come and go at random.
  static void check_features(int head_dim, int v_head_dim, int shift, int count = 50) {
    RandomCases cases(shift);
    for (int kind = 0; kind < 4; ++kind) {
      Spec spec{cases.pick({DType::fp16, DType::bf16}),
                head_dim,
                v_head_dim,
                static_cast<MaskKind>(kind),
                static_cast<Layout>((kind + shift) % 3),
                cases.one_in(3),
                cases.one_in(3),
                cases.one_in(3)};
      if (cases.one_in(4)) spec.bias = cases.pick({spec.dtype, DType::fp32});
      check(spec, head_dim > 256 ? count * 2 / 5 : count);
    }
  }

  /// Five specs, each with one kind of shaped mask, and now and then others and a score_mod.
  static void check_shaped(int head_dim, int v_head_dim, int shift, int count = 30) {
    RandomCases cases(100 + shift);
    for (int kind = 0; kind < 5; ++kind) {
      Spec spec{cases.pick({DType::fp16, DType::bf16}),
                head_dim,
                v_head_dim,
                static_cast<MaskKind>((kind + shift) % 4),
                static_cast<Layout>((kind + shift) % 3),
                cases.one_in(4),
                cases.one_in(3),
                cases.one_in(4)};
      if (cases.one_in(6)) spec.bias = spec.dtype;
      spec.tree_mask = kind == 0 || cases.one_in(5);
      spec.bit_mask = kind == 1 || cases.one_in(8);
      spec.bool_mask = kind == 2 || cases.one_in(8);
      if (kind == 3 || cases.one_in(8)) add_mask_mod(spec);
      spec.block_mask = kind == 4 && !spec.has_element_mask();
      if (cases.one_in(3)) add_score_mod(spec);
      check(spec, head_dim > 256 ? count / 2 : count);
    }
  }

  /// What only simt takes: fp32, odd dims and any strides.
  static void check_irregular(const Spec& spec, int count = 20) {
    RandomCases cases(seed_of(spec));
    const Runtime runtime(shared_cache(Family::simt));
    for (int index = 0; index < count; ++index) {
      const RandomCase drawn = cases.draw(spec, 1);
      CAPTURE(config_entry(spec), index, drawn.describe());
      check_matches(drawn.problem, run(runtime, drawn.problem, drawn.storage), 200);
    }
  }

 private:
  static std::uint32_t seed_of(const Spec& spec) {
    return Hasher().bytes(config_entry(spec)).digest().words[0];
  }
};

}  // namespace

TEST_CASE_METHOD(Random, "a few random cases of every kind match", "[lanes]") {
  check_features(24, 16, 13, 6);
  check_shaped(16, 8, 8, 4);
  check_irregular({DType::fp32, 35, 5, MaskKind::window, Layout::ragged}, 4);
}

// Separate cases, so that they run in parallel.
TEST_CASE_METHOD(Random, "random plain cases match at narrow head dims", "[large]") {
  check({DType::bf16, 64, 64, MaskKind::none});
  check({DType::fp16, 64, 64, MaskKind::causal});
  check({DType::bf16, 72, 72, MaskKind::none});
  check({DType::fp16, 128, 128, MaskKind::none});
}

TEST_CASE_METHOD(Random, "random plain cases match at wide head dims", "[large]") {
  check({DType::bf16, 128, 128, MaskKind::causal});
  check({DType::fp16, 192, 128, MaskKind::causal});
  check({DType::bf16, 256, 256, MaskKind::causal});
}

TEST_CASE_METHOD(Random, "random features: 64a", "[large]") { check_features(64, 64, 0); }
TEST_CASE_METHOD(Random, "random features: 64b", "[large]") { check_features(64, 64, 1); }
TEST_CASE_METHOD(Random, "random features: 128a", "[large]") { check_features(128, 128, 2); }
TEST_CASE_METHOD(Random, "random features: 128b", "[large]") { check_features(128, 128, 3); }
TEST_CASE_METHOD(Random, "random features: 128c", "[large]") { check_features(128, 128, 4); }
TEST_CASE_METHOD(Random, "random features: 256", "[large]") { check_features(256, 256, 5); }
TEST_CASE_METHOD(Random, "random features: 192/128", "[large]") { check_features(192, 128, 6); }
TEST_CASE_METHOD(Random, "random features: 96", "[large]") { check_features(96, 96, 7); }
TEST_CASE_METHOD(Random, "random features: 8/40", "[large]") { check_features(8, 40, 8); }
TEST_CASE_METHOD(Random, "random features: 136/200", "[large]") { check_features(136, 200, 9); }

TEST_CASE_METHOD(Random, "random features: 512", "[large]") { check_features(512, 512, 10); }
TEST_CASE_METHOD(Random, "random features: 576/512", "[large]") { check_features(576, 512, 11); }
TEST_CASE_METHOD(Random, "random features: 320/200", "[large]") { check_features(320, 200, 12); }

TEST_CASE_METHOD(Random, "random masks: 64a", "[large]") { check_shaped(64, 64, 0); }
TEST_CASE_METHOD(Random, "random masks: 64b", "[large]") { check_shaped(64, 64, 7); }
TEST_CASE_METHOD(Random, "random masks: 128a", "[large]") { check_shaped(128, 128, 1); }
TEST_CASE_METHOD(Random, "random masks: 128b", "[large]") { check_shaped(128, 128, 2); }
TEST_CASE_METHOD(Random, "random masks: 128c", "[large]") { check_shaped(128, 128, 3); }
TEST_CASE_METHOD(Random, "random masks: 256", "[large]") { check_shaped(256, 256, 4); }
TEST_CASE_METHOD(Random, "random masks: 192/128", "[large]") { check_shaped(192, 128, 5); }
TEST_CASE_METHOD(Random, "random masks: 576/512", "[large]") { check_shaped(576, 512, 6); }

TEST_CASE_METHOD(Random, "random irregular cases match", "[large]") {
  check_irregular({DType::fp32, 128, 128, MaskKind::causal});
  check_irregular(
      {DType::fp32, 33, 33, MaskKind::prefix, Layout::paged, true, true, true, DType::fp32});
  check_irregular({DType::bf16, 59, 1, MaskKind::window, Layout::ragged});
  check_irregular({DType::fp16, 576, 520, MaskKind::none});
}

TEST_CASE_METHOD(Gpu, "long sequences match on a full GPU", "[hardware]") {
  const std::int64_t head_dim = GENERATE(64, 128);
  const bool causal = GENERATE(false, true);
  const Problem problem =
      Problem::random(DType::bf16, {2, 5000, 5000, 12, 4, head_dim}, {.is_causal = causal});
  for_each_family([&](const Runtime& runtime) {
    const Answer answer = run(runtime, problem);
    check_matches(problem, answer, 500);
    CHECK(std::ranges::all_of(answer.out.values, [](float value) { return std::isfinite(value); }));
  });
}

}  // namespace attnjit::test
