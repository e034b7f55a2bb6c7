// Random cases of every kind against fp64.
#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"
#include "runtime/engine.hpp"
#include "support/eight_bit.hpp"
#include "support/mods.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

class Random : public Gpu {
 protected:
  /// Cases of a spec, in each family.
  static void check(const Spec& wanted, int count = 50) {
    const Spec spec = native(wanted);
    RandomCases cases(seed_of(spec));
    for (int index = 0; index < count; ++index) {
      RandomCase drawn =
          cases.draw(spec, is_quantised(spec.k_dtype()) || spec.unusual_out ? 16 : 8);
      if (index % 3 == 2 && !drawn.problem.append.cos)
        drawn.storage.q_rope_dim =
            index % 2 == 0 && spec.head_dim > 64 ? (spec.head_dim - 1) % 64 + 1 : spec.head_dim / 3;
      drawn.problem.options.batch_invariant = index % 10 == 9;
      avoid_huge_fp32_scores(drawn.problem);
      CAPTURE(config_entry(spec), index);
      check_case(cases, drawn);
    }
  }

  /// Steps of an engine, over a paged cache.
  static void check_steps(Spec wanted, int count = 15) {
    wanted.layout = Layout::paged;
    const Spec spec = native(wanted);
    RandomCases cases(seed_of(spec));
    for (int index = 0; index < count; ++index) {
      CAPTURE(config_entry(spec), index);
      RandomCase drawn = cases.draw_step(spec);
      avoid_huge_fp32_scores(drawn.problem);
      check_case(cases, drawn);
    }
  }

  static void check_case(RandomCases& cases, const RandomCase& drawn) {
    DeviceProblem device(drawn.problem, drawn.storage);
    // With few workers, each takes many tiles.
    device.args.sm_margin =
        cases.pick({0, driver().current_device().multiprocessors - cases.between(1, 5)});
    const DeviceArray fault(Array::integers({0}));
    device.args.fault = fault.tensor();
    CAPTURE(drawn.describe(), drawn.storage.q_rope_dim, device.args.sm_margin);
    for_each_family(
        [&](const Runtime& runtime) {
          runtime.forward(device.args);
          check_matches(drawn.problem, device.answer(), 200);
          device.poison_outputs();
        },
        drawn.problem.q.dtype);
    for (const ShapeClass shape :
         {ShapeClass::large, ShapeClass::widened_large, ShapeClass::tall, ShapeClass::tall_split})
      check_large_class(drawn.problem, device, shape);
    CHECK(fault.download().values[0] == 0);
  }

  /// Few of the cases are large enough to get tall tiles or a widened cache by themselves.
  static void check_large_class(const Problem& problem, const DeviceProblem& device,
                                ShapeClass shape) {
    if (problem.q.dtype == DType::fp32) return;  // Only hopper has these classes.
    Settings settings = Settings::gather(shared_cache());
    const Call call = call_of(device.args);
    const Traits usual = resolve(call, target(), settings.forced).traits();
    if (usual.family() != Family::hopper || usual.split_kv || call.batch_invariant) return;
    const Traits large = usual_kernel(call.spec, target(), shape);
    const bool differs =
        is_widened(shape) ? large.widened_first : hopper_plan(large).warpgroups >= 3;
    if (!differs || large == usual) return;
    settings.forced.tuned[{target(), call.spec}][{Workload::of(call).bucket(), ShapeClass::plain}] =
        large;
    CAPTURE(kernel_name(large));
    Engine(std::move(settings)).forward(call, nullptr);
    check_matches(problem, device.answer(), 200);
    device.poison_outputs();
  }

  /// Four specs of these dims. Over all `shift`s, each layout meets each mask, and score features
  /// come and go at random.
  static void check_features(int head_dim, int v_head_dim, int shift, int count = 50,
                             std::optional<DType> dtype = {}) {
    RandomCases cases(shift);
    for (int kind = 0; kind < 4; ++kind) {
      Spec spec{.dtype = dtype.value_or(cases.pick({DType::fp16, DType::bf16})),
                .head_dim = head_dim,
                .v_head_dim = v_head_dim,
                .mask = static_cast<MaskKind>(kind),
                .layout = static_cast<Layout>((kind + shift) % 3),
                .softcap = cases.one_in(3),
                .alibi = cases.one_in(3),
                .sinks = cases.one_in(3)};
      if (cases.one_in(4)) spec.bias = cases.pick({spec.dtype, DType::fp32});
      check(spec, head_dim > 256 ? count * 2 / 5 : count);
    }
  }

  /// Five specs, each with one kind of shaped mask, and now and then others and a score_mod.
  static void check_shaped(int head_dim, int v_head_dim, int shift, int count = 30,
                           std::optional<DType> dtype = {}) {
    RandomCases cases(100 + shift);
    for (int kind = 0; kind < 5; ++kind) {
      Spec spec{.dtype = dtype.value_or(cases.pick({DType::fp16, DType::bf16})),
                .head_dim = head_dim,
                .v_head_dim = v_head_dim,
                .mask = static_cast<MaskKind>((kind + shift) % 4),
                .layout = static_cast<Layout>((kind + shift) % 3),
                .softcap = cases.one_in(4),
                .alibi = cases.one_in(3),
                .sinks = cases.one_in(4)};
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

  /// Consecutive modes from `first`, with any features.
  static void check_modes(int head_dim, int v_head_dim, int first, int specs = 4, int count = 25) {
    RandomCases cases(200 + first);
    for (int index = first; index < first + specs; ++index) {
      Spec spec{.dtype = DType::bf16,
                .head_dim = head_dim,
                .v_head_dim = v_head_dim,
                .mask = static_cast<MaskKind>(index % 4),
                .layout = static_cast<Layout>(index % 3),
                .softcap = cases.one_in(5),
                .alibi = cases.one_in(5),
                .sinks = cases.one_in(4)};
      if (cases.one_in(6)) spec.bias = cases.pick({DType::bf16, DType::fp32});
      spec.tree_mask = cases.one_in(6);
      spec.bit_mask = cases.one_in(10);
      spec.bool_mask = cases.one_in(10);
      if (cases.one_in(10)) add_mask_mod(spec);
      spec.block_mask = cases.one_in(8) && !spec.has_element_mask();
      if (cases.one_in(8)) add_score_mod(spec);
      check(modes.at(index % modes.size()).on(spec), head_dim > 256 ? count / 2 : count);
    }
  }

  /// Odd dims and any strides: on simt, and through copies in the families that take those.
  static void check_irregular(const Spec& wanted, int count = 20) {
    const Spec spec = native(wanted);
    RandomCases cases(seed_of(spec));
    for (int index = 0; index < count; ++index) {
      const RandomCase drawn = cases.draw(spec, 1);
      CAPTURE(config_entry(spec), index, drawn.describe());
      const auto test = [&](const Runtime& runtime) {
        check_matches(drawn.problem, run(runtime, drawn.problem, drawn.storage), 200);
      };
      if (spec.dtype == DType::fp32 && spec.head_dim % 8 == 0) test(unforced_runtime());
      if (spec.dtype == DType::fp32 || spec.v_head_dim > 512 ||
          drawn.problem.options.batch_invariant) {
        test(Runtime(shared_cache(Family::simt)));
      } else {
        for_each_family(test, spec.dtype);
      }
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Random, "a few random cases of every kind match", "[features]") {
  check_features(24, 16, 13, 6);
  check_shaped(16, 8, 8, 4);
  check_irregular({DType::fp32, 35, 5, MaskKind::window, Layout::ragged}, 4);
  check_irregular({DType::fp32, 24, 8, MaskKind::causal, Layout::paged}, 2);
  check_irregular({DType::bf16, 13, 5, MaskKind::causal, Layout::paged}, 4);
}

TEST_CASE_METHOD(Random, "a few random cases match with each matrix instruction",
                 "[instructions]") {
  check({DType::bf16, 72, 40, MaskKind::causal, Layout::paged}, 5);
  Spec spec{.dtype = DType::bf16,
            .head_dim = 32,
            .v_head_dim = 48,
            .mask = MaskKind::window,
            .layout = Layout::ragged,
            .softcap = true};
  spec.bool_mask = true;
  check(modes[11].on(spec), 3);
}

TEST_CASE_METHOD(Random, "a few random cases of the usual 8-bit modes match") {
  check_modes(16, 32, 0, 5, 3);
}
TEST_CASE_METHOD(Random, "a few random cases of other 8-bit modes match") {
  check_modes(32, 16, 5, 5, 3);
}

// Separate cases, so that they run in parallel.
TEST_CASE_METHOD(Random, "a few random cases match with bidirectional ranges", "[features]") {
  check(with_ranges({DType::bf16, 16, 16, MaskKind::window, Layout::paged}), 6);
}

TEST_CASE_METHOD(Random, "random cases match with bidirectional ranges") {
  check(with_ranges({.dtype = DType::bf16,
                     .head_dim = 128,
                     .v_head_dim = 128,
                     .mask = MaskKind::causal,
                     .alibi = true}),
        40);
  check(with_ranges({DType::fp16, 64, 64, MaskKind::window}), 40);
  check(with_ranges({DType::bf16, 64, 64, MaskKind::prefix, Layout::ragged}), 40);
  check(with_ranges({DType::bf16, 256, 256, MaskKind::window, Layout::paged}), 30);
}

TEST_CASE_METHOD(Random, "random cases match with bidirectional ranges beside other features") {
  check(with_ranges({.dtype = DType::bf16,
                     .head_dim = 32,
                     .v_head_dim = 32,
                     .mask = MaskKind::window,
                     .tree_mask = true,
                     .bool_mask = true}),
        20);
  check(with_ranges(modes[1].on({DType::bf16, 64, 64, MaskKind::window, Layout::paged})), 20);
  check(with_ranges(modes[0].on({DType::bf16, 128, 128, MaskKind::causal})), 15);
  check(with_ranges({DType::bf16, 576, 512, MaskKind::causal, Layout::paged}), 10);
}

TEST_CASE_METHOD(Random, "random steps of an engine match with bidirectional ranges") {
  check_steps(with_ranges({DType::bf16, 64, 64, MaskKind::causal}));
  check_steps(with_ranges({DType::bf16, 64, 64, MaskKind::prefix}), 25);
  check_steps(with_ranges({DType::bf16, 512, 512, MaskKind::window}), 6);
}

TEST_CASE_METHOD(Random, "random cases match with an fp32 output") {
  for (Spec spec : {Spec{DType::bf16, 128, 128, MaskKind::causal},
                    Spec{DType::fp16, 72, 40, MaskKind::window, Layout::paged},
                    Spec{DType::bf16, 576, 512, MaskKind::causal, Layout::paged},
                    modes[0].on({DType::bf16, 128, 128, MaskKind::none})}) {
    spec.set_out_dtype(DType::fp32);
    spec.sinks = spec.layout == Layout::paged;
    check(spec, 20);
  }
}

TEST_CASE_METHOD(Random, "random cases match with descales beside floats") {
  for (Spec spec : {Spec{DType::bf16, 128, 128, MaskKind::causal, Layout::paged},
                    Spec{.dtype = DType::fp16, .head_dim = 64, .v_head_dim = 64, .softcap = true},
                    Spec{DType::bf16, 576, 512, MaskKind::causal, Layout::paged},
                    modes[1].on({DType::bf16, 128, 128, MaskKind::causal, Layout::ragged}),
                    modes[3].on({DType::bf16, 64, 64, MaskKind::window})}) {
    spec.float_descales = true;
    check(spec, 20);
  }
}

TEST_CASE_METHOD(Random, "random steps of an engine match") {
  check_steps({DType::bf16, 128, 128, MaskKind::causal});
  check_steps({.dtype = DType::fp16,
               .head_dim = 64,
               .v_head_dim = 64,
               .mask = MaskKind::prefix,
               .sinks = true});
}

TEST_CASE_METHOD(Random, "random steps of an engine match over 8-bit caches") {
  check_steps(modes[1].on({DType::bf16, 128, 128, MaskKind::causal}), 10);
  check_steps(modes[5].on({DType::bf16, 64, 64, MaskKind::window}), 10);
  check_steps(modes[0].on({DType::bf16, 64, 64, MaskKind::causal}), 10);
}

TEST_CASE_METHOD(Random, "random steps of an engine match with wide heads and MLA") {
  check_steps({DType::bf16, 256, 256, MaskKind::causal}, 6);
  check_steps({DType::bf16, 576, 512, MaskKind::causal}, 10);
}

TEST_CASE_METHOD(Random, "random plain cases match at narrow head dims") {
  check({DType::bf16, 64, 64, MaskKind::none});
  check({DType::fp16, 64, 64, MaskKind::causal});
  check({DType::bf16, 72, 72, MaskKind::none});
  check({DType::fp16, 128, 128, MaskKind::none});
}

TEST_CASE_METHOD(Random, "random plain cases match at wide head dims") {
  check({DType::bf16, 128, 128, MaskKind::causal});
  check({DType::fp16, 192, 128, MaskKind::causal});
  check({DType::bf16, 256, 256, MaskKind::causal});
}

TEST_CASE_METHOD(Random, "random score features match at head dim 64, set 1") {
  check_features(64, 64, 0);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 64, set 2") {
  check_features(64, 64, 1);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 128, set 1") {
  check_features(128, 128, 2);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 128, set 2") {
  check_features(128, 128, 3);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 128, set 3") {
  check_features(128, 128, 4);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 256") {
  check_features(256, 256, 5);
}
TEST_CASE_METHOD(Random, "random score features match at head dims 192 and 128") {
  check_features(192, 128, 6);
}
TEST_CASE_METHOD(Random, "random score features match at head dim 96") {
  check_features(96, 96, 7);
}
TEST_CASE_METHOD(Random, "random score features match at head dims 8 and 40") {
  check_features(8, 40, 8);
}
TEST_CASE_METHOD(Random, "random score features match at head dims 136 and 200") {
  check_features(136, 200, 9);
}

TEST_CASE_METHOD(Random, "random score features match at head dim 512") {
  check_features(512, 512, 10);
}
TEST_CASE_METHOD(Random, "random score features match at head dims 576 and 512") {
  check_features(576, 512, 11);
}
TEST_CASE_METHOD(Random, "random score features match at head dims 320 and 200") {
  check_features(320, 200, 12);
}

TEST_CASE_METHOD(Random, "random element and block masks match at head dim 64, set 1") {
  check_shaped(64, 64, 0);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dim 64, set 2") {
  check_shaped(64, 64, 7);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dim 128, set 1") {
  check_shaped(128, 128, 1);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dim 128, set 2") {
  check_shaped(128, 128, 2);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dim 128, set 3") {
  check_shaped(128, 128, 3);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dim 256") {
  check_shaped(256, 256, 4);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dims 192 and 128") {
  check_shaped(192, 128, 5);
}
TEST_CASE_METHOD(Random, "random element and block masks match at head dims 576 and 512") {
  check_shaped(576, 512, 6);
}

TEST_CASE_METHOD(Random, "random packed masks, and mods that all heads share, match") {
  const int kind = GENERATE(range(0, 5));
  const int dim = std::array{64, 64, 128, 128, 256}.at(kind);
  Spec spec{DType::bf16, dim, dim, static_cast<MaskKind>(kind % 3), static_cast<Layout>(kind / 2)};
  spec.packed_mask = kind % 3 == 0;
  if (kind > 0) add_shared_mask_mod(spec);
  check(spec, 25);
}

TEST_CASE_METHOD(Random, "random plain FP8 cases match") {
  check(modes[0].on({DType::bf16, 128, 128, MaskKind::none}), 30);
  check(modes[7].on({DType::bf16, 64, 64, MaskKind::causal}), 30);
  check(modes[0].on({DType::bf16, 256, 256, MaskKind::causal}), 30);
}

TEST_CASE_METHOD(Random, "random cases of paged 8-bit caches match") {
  check(modes[1].on({DType::bf16, 128, 128, MaskKind::causal, Layout::paged}), 30);
  check(modes[5].on({DType::bf16, 64, 64, MaskKind::window, Layout::paged}), 30);
  check(modes[0].on({DType::bf16, 128, 128, MaskKind::causal, Layout::paged}), 30);
}

TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 64") { check_modes(64, 64, 13); }
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 128, set 1") {
  check_modes(128, 128, 17);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 128, set 2") {
  check_modes(128, 128, 21);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 128, set 3") {
  check_modes(128, 128, 25);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 128, set 4") {
  check_modes(128, 128, 29);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 256, set 1") {
  check_modes(256, 256, 39);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dim 256, set 2") {
  check_modes(256, 256, 43);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dims 192 and 128") {
  check_modes(192, 128, 52);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dims 80 and 144") {
  check_modes(80, 144, 65);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dims 576 and 512") {
  check_modes(576, 512, 78, 3);
}
TEST_CASE_METHOD(Random, "random 8-bit modes match at head dims 320 and 208") {
  check_modes(320, 208, 82);
}

TEST_CASE_METHOD(Random, "a few random cases match over caches with scales") {
  check(in_format(KvFormat::nvfp4, {DType::bf16, 32, 48, MaskKind::causal, Layout::paged}), 5);
  check(in_format(KvFormat::token_scales, {DType::fp16, 32, 16, MaskKind::window, Layout::ragged}),
        5);
}

TEST_CASE_METHOD(Random, "random cases match with a scale for each token", "[scales]") {
  constexpr KvFormat format = KvFormat::token_scales;
  check(in_format(format, {DType::bf16, 128, 128, MaskKind::causal, Layout::paged}), 30);
  check(in_format(format, {DType::fp16, 64, 64, MaskKind::window, Layout::ragged}, DType::int8),
        25);
}

TEST_CASE_METHOD(Random, "random cases match over NVFP4", "[scales]") {
  check(in_format(KvFormat::nvfp4, {DType::bf16, 128, 128, MaskKind::causal, Layout::paged}), 30);
  check(in_format(KvFormat::nvfp4, {DType::fp16, 80, 208, MaskKind::none}), 20);
  check(in_format(KvFormat::nvfp4, {DType::bf16, 64, 64, MaskKind::window, Layout::paged}), 30);
}

TEST_CASE_METHOD(Random, "random cases match over MLA's rows of 656 bytes", "[scales]") {
  check(in_format(KvFormat::mla_656, {DType::bf16, 576, 512, MaskKind::causal, Layout::paged}), 12);
}

TEST_CASE_METHOD(Random, "random cases match over MLA's rows of 584 and 528 bytes", "[scales]") {
  check(in_format(KvFormat::mla_584, {DType::bf16, 512, 512, MaskKind::window, Layout::paged}), 8);
  check(in_format(KvFormat::mla_528, {DType::fp16, 512, 512, MaskKind::none, Layout::ragged}), 8);
}

TEST_CASE_METHOD(Random, "random features match over caches with scales", "[scales]") {
  const Spec masked{.dtype = DType::bf16,
                    .head_dim = 96,
                    .v_head_dim = 32,
                    .mask = MaskKind::prefix,
                    .layout = Layout::paged,
                    .softcap = true,
                    .sinks = true,
                    .block_mask = true};
  check(in_format(KvFormat::token_scales, masked, e5m2), 12);
}

TEST_CASE_METHOD(Random, "random steps of an engine match over caches with scales", "[scales]") {
  check_steps(in_format(KvFormat::token_scales, {DType::bf16, 128, 128, MaskKind::causal}), 6);
  check_steps(in_format(KvFormat::nvfp4, {DType::bf16, 128, 128, MaskKind::causal}), 6);
}

TEST_CASE_METHOD(Random, "a few random cases match in fp32", "[fp32]") {
  check({DType::fp32, 24, 40, MaskKind::causal, Layout::paged}, 3);
}
TEST_CASE_METHOD(Random, "random cases match in fp32 at head dim 64", "[fp32]") {
  check_features(64, 64, 30, 20, DType::fp32);
}
TEST_CASE_METHOD(Random, "random cases match in fp32 at head dim 128", "[fp32]") {
  check_features(128, 128, 31, 20, DType::fp32);
}
TEST_CASE_METHOD(Random, "random shaped masks match in fp32", "[fp32]") {
  check_shaped(40, 72, 32, 12, DType::fp32);
}
TEST_CASE_METHOD(Random, "random cases match in fp32 with wide heads", "[fp32]") {
  check({DType::fp32, 256, 256, MaskKind::causal}, 10);
  check({DType::fp32, 512, 512, MaskKind::none, Layout::paged}, 10);
}
TEST_CASE_METHOD(Random, "prefill in fp32 matches where its keys are split", "[fp32]") {
  const auto [head_dim, mask] = GENERATE(std::pair(64, Mask::causal()), std::pair(512, Mask{}));
  check_each_family(Problem::random(DType::fp32, {1, 270, 300, 2, 1, head_dim}, mask));
}
TEST_CASE_METHOD(Random, "causal prefill in fp32 matches with its longest pieces first", "[fp32]") {
  const auto [q_len, kv_len] = GENERATE(std::pair(300, 420), std::pair(420, 300));
  check_each_family(Problem::random(DType::fp32, {3, q_len, kv_len, 6, 2, 32}, Mask::causal()));
}
TEST_CASE_METHOD(Random, "random steps and 8-bit outputs match in fp32", "[fp32]") {
  check_steps({DType::fp32, 64, 64, MaskKind::causal}, 8);
  check(Mode{DType::fp32, DType::fp32, DType::fp32, e4m3}.on({DType::fp32, 32, 32}), 10);
}

TEST_CASE_METHOD(Random, "random irregular cases match", "[fp32]") {
  check_irregular({DType::fp32, 128, 128, MaskKind::causal});
  check_irregular({.dtype = DType::fp32,
                   .head_dim = 33,
                   .v_head_dim = 33,
                   .mask = MaskKind::prefix,
                   .layout = Layout::paged,
                   .softcap = true,
                   .alibi = true,
                   .sinks = true,
                   .bias = DType::fp32});
  check_irregular({DType::bf16, 59, 1, MaskKind::window, Layout::ragged});
  check_irregular({DType::fp16, 576, 520, MaskKind::none});
  check_irregular({DType::fp16, 100, 36, MaskKind::causal});
  check_irregular({DType::bf16, 64, 64, MaskKind::causal, Layout::paged});
  check_irregular({DType::bf16, 300, 20, MaskKind::none}, 8);
  check_irregular(Mode{DType::bf16, e4m3, e4m3, DType::bf16}.on(
      {DType::bf16, 40, 7, MaskKind::causal, Layout::paged}));
  check_irregular(Mode{DType::fp32, e4m3, e4m3, DType::fp32}.on(
      {DType::bf16, 59, 7, MaskKind::causal, Layout::paged}));
}

}  // namespace attnjit::test
