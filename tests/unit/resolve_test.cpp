#include "resolve/resolve.hpp"

#include <random>

#include "resolve/steps.hpp"
#include "support/eight_bit.hpp"
#include "support/helpers.hpp"
#include "support/plans.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

constexpr Target hopper{90};
constexpr auto warp_targets = std::to_array<Target>({{70},
                                                     {75},
                                                     {80},
                                                     {86},
                                                     {89},
                                                     {100},
                                                     {120},
                                                     {0, 0x90a},
                                                     {0, 0x942},
                                                     {0, 0x950},
                                                     {0, 0x1100},
                                                     {0, 0x1201}});

TEST_CASE("aligned 16-bit calls take the hopper family") {
  const DType dtype = GENERATE(DType::fp16, DType::bf16);
  for (const auto& [dim, v_dim] :
       {std::pair(64, 64), {128, 128}, {256, 256}, {192, 128}, {72, 72}, {512, 512}, {576, 512}}) {
    const Sizes sizes{.q_len = 7, .kv_len = 999, .head_dim = dim, .v_head_dim = v_dim};
    CHECK(resolve(call_of(args_for(sizes, dtype)), hopper).traits().family() == Family::hopper);
  }
}

TEST_CASE("Hopper takes tall tiles where they fill both themselves and the GPU") {
  const auto tile_rows = [](const Sizes& sizes) {
    ForwardArgs args = args_for(sizes);
    args.mask = Mask::causal();
    return resolve(call_of(args), hopper).traits().tile_rows;
  };
  CHECK(tile_rows({2, 4096, 4096, 32, 8, 128}) == 192);
  CHECK(tile_rows({1, 512, 512, 32, 8, 128}) == 128);
  CHECK(tile_rows({64, 256, 256, 32, 32, 128}) == 128);
  CHECK(tile_rows({2, 4096, 4096, 32, 8, 256}) == 128);
  // Narrow heads take the tallest where their smaller blocks spare a quarter of the keys.
  CHECK(tile_rows({64, 192, 192, 12, 12, 64}) == 256);
  CHECK(tile_rows({64, 192, 193, 12, 12, 64}) == 192);
}

TEST_CASE("on Hopper a short mask of the keys takes one launch, however it is broadcast") {
  const auto launches = [](const Tensor& booleans) {
    ForwardArgs args = args_for({8, 256, 256, 12, 12, 64});
    args.mask.booleans = booleans;
    const Call call = call_of(args);
    return plan_steps({call, nullptr, 132, 132}, resolve(call, hopper)).list.size();
  };
  CHECK(launches({nullptr, DType::boolean, {8, 1, 1, 256}}) == 1);
  CHECK(launches({nullptr, DType::boolean, {8, 12, 256, 256}, {256, 0, 0, 1}}) == 1);
  CHECK(launches({nullptr, DType::boolean, {8, 1, 256, 256}}) == 3);
}

TEST_CASE("a mask that is expanded over the heads leaves a GQA group in one tile") {
  const auto packed_heads = [](const Tensor& booleans) {
    ForwardArgs args = args_for({2, 1024, 4096, 32, 8, 128});
    args.mask.booleans = booleans;
    return resolve(call_of(args), hopper).passes[0].tiles.packing.heads;
  };
  CHECK(packed_heads({nullptr, DType::boolean, {2, 32, 1, 4096}, {4096, 0, 0, 1}}) == 4);
  CHECK(packed_heads({nullptr, DType::boolean, {2, 32, 1, 4096}}) == 1);
}

TEST_CASE("aligned calls take the warp family on every other target with matrix units") {
  for (const Target target : warp_targets) {
    for (const auto& [dim, v_dim] :
         {std::pair(64, 64), {192, 128}, {72, 72}, {576, 512}, {512, 8}}) {
      const Sizes sizes{.q_len = 700, .kv_len = 999, .head_dim = dim, .v_head_dim = v_dim};
      CHECK(resolve(call_of(args_for(sizes, DType::fp16)), target).traits().family() ==
            Family::warp);
    }
  }
}

TEST_CASE("prefill in fp32 keeps its tiles, and splits their keys where SMs would idle") {
  const auto kernel = [](const Sizes& sizes, const Mask& mask = {}) {
    ForwardArgs args = args_for(sizes, DType::fp32);
    args.mask = mask;
    return resolve(call_of(args), hopper).traits();
  };
  for (const std::int64_t dim : {64, 256, 512}) {
    const Traits few = kernel({1, 4096, 4096, 1, 1, dim});
    const Traits many = kernel({16, 4096, 4096, 1, 1, dim});
    CHECK((few.split_kv && !many.split_kv));
    CHECK((few.tile_rows == many.tile_rows && few.block_keys == many.block_keys));
  }
  for (const std::int64_t heads : {2, 4, 6, 7, 16})
    CHECK(kernel({1, 4096, 4096, heads, heads, 64}, Mask::causal()).split_kv == (heads <= 6));

  ForwardArgs cramped = args_for({1, 4096, 4096, 1, 1, 64}, DType::fp32);
  alignas(16) static char memory;
  cramped.workspace = {&memory, 256};
  CHECK_FALSE(resolve(call_of(cramped), hopper).traits().split_kv);
}

TEST_CASE("causal prefill in fp32 has a CTA for each piece, unless SMs must stay free") {
  ForwardArgs args = args_for({2, 1024, 1024, 8, 8, 256}, DType::fp32);
  args.mask = Mask::causal();
  args.sm_margin = GENERATE(0, 32);
  const Call call = call_of(args);
  const Resolution resolution = resolve(call, hopper);
  const Steps steps = plan_steps({call, nullptr, 132, 132 - call.sm_margin}, resolution);
  const Grid grid = steps.list[steps.main].grid;
  CHECK(grid.parts > 1);
  CHECK(grid.ctas == (call.sm_margin == 0 ? 128 * grid.parts : 100));
}

TEST_CASE("the warp family can take another target's tiles and instructions, if the GPU has them") {
  const Call call = call_of(args_for({.q_len = 700, .kv_len = 999}, DType::fp16));
  Forced forced;
  forced.warp_target = {75};
  Traits traits = resolve(call, hopper, forced).traits();
  CHECK(traits.target == hopper);
  traits.target = {75};
  CHECK(traits == resolve(call, {75}).traits());
  for (const Target lacking : {Target{80}, Target{89}, Target{0, 0x942}, Target{0, 0x1030}}) {
    forced.warp_target = lacking;
    CHECK(error_of([&] { resolve(call, {86}, forced); }).field() == "ATTNJIT_WARP_TARGET");
  }
  forced.warp_target = {80};
  CHECK_THAT(error_of([&] { resolve(call, {.gfx = 0x942}, forced); }).what(), has("unset it"));
  CHECK_THAT(error_of([&] { list_kernels({DType::fp8_e4m3, 64, 64}, hopper, forced); }).what(),
             has("sm_80 has no FP8"));
}

TEST_CASE("a call that falls to simt says why, and can refuse to") {
  const auto expect = [](ForwardArgs args, Target target, const std::string& field) {
    CAPTURE(field);
    const Resolution resolution = resolve(call_of(args), target);
    CHECK(resolution.traits().family() == Family::simt);
    CHECK((resolution.obstacle && resolution.obstacle->field() == field));
    CHECK(error_of([&] { resolve(call_of(args), target, family_for(target).id()); }).field() ==
          field);
    args.refuse_simt = true;
    CHECK(error_of([&] { resolve(call_of(args), target); }).code() == ErrorCode::unsupported);
  };
  const Sizes sizes{.q_len = 8, .kv_len = 8};
  expect(args_for(sizes), {0, 0x1030}, "the target");
  expect(args_for(sizes, DType::bf16), {75}, "dtype");
  expect(args_for({.head_dim = 577}), {80}, "head_dim");
  CHECK(error_of([&] { resolve(call_of(args_for(sizes)), {80}, Family::hopper); }).field() ==
        "the target");
  expect(args_for(sizes, DType::fp32), {75}, "dtype");
  expect(args_for({.head_dim = 59}, DType::fp32), {80}, "head_dim");
  expect(args_for(sizes, DType::fp32), {0, 0x942}, "dtype");
  expect(args_for({.head_dim = 576, .v_head_dim = 512}, DType::fp32), {89}, "head_dim");
  expect(args_for({.head_dim = 59, .v_head_dim = 513}), hopper, "v_head_dim");
  expect(args_for({.v_head_dim = 520}), hopper, "v_head_dim");

  // This workspace has no room for copies.
  alignas(16) char memory[16]{};
  ForwardArgs args = args_for(sizes);
  args.workspace = {memory, sizeof memory};
  args.v = {nullptr, DType::bf16, {1, 8, 4, 128}, {0, 516, 128, 1}};
  expect(args, hopper, "v.strides[1]");
  args.q = moved(args.q, memory + 2);
  expect(args, hopper, "q.data");
}

TEST_CASE("fp32 takes warp from sm_80, unless another family is forced") {
  const Target target{GENERATE(80, 89, 90, 120)};
  const auto resolved = [&](const Sizes& sizes, const Forced& forced = {}) {
    return resolve(call_of(args_for(sizes, DType::fp32)), target, forced);
  };
  for (const std::int64_t head_dim : {8, 56, 128, 512}) {
    const Resolution prefill = resolved({.q_len = 500, .kv_len = 500, .head_dim = head_dim});
    CHECK((prefill.traits().family() == Family::warp && !prefill.obstacle));
    CHECK(prefill.traits().exact_maths);
  }
  CHECK(resolved({.q_len = 1, .kv_len = 4096}).traits().split_kv);
  CHECK(resolved({}, Family::simt).traits().family() == Family::simt);
  CHECK_THROWS_AS(resolved({}, Family::hopper), Error);
}

TEST_CASE("every kernel that a call can get is in its spec's list, and fits the workspace") {
  std::mt19937 random(2);
  const auto pick = [&](std::initializer_list<int> values) {
    return values.begin()[random() % values.size()];
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const auto length = [&] { return static_cast<std::int64_t>(random() % (1U << random() % 18)); };
    ForwardArgs args = args_for({.batch = pick({1, 256}),
                                 .q_len = length(),
                                 .kv_len = length(),
                                 .head_dim = pick({59, 64, 80, 128, 192, 256, 512}),
                                 .v_head_dim = pick({64, 128, 512})},
                                static_cast<DType>(pick({1, 2, 3})));
    if (pick({0, 1}) == 1) args.mask = Mask::causal();
    args.mask.window_left = pick({-1, -1, 100, 4000});
    args.mask.sink_tokens = pick({0, 0, 4});
    args.batch_invariant = pick({0, 0, 1}) == 1;
    if (pick({0, 1}) == 1) args.lengths.seqused_k = {nullptr, DType::int32, {args.q.shape()[0]}};
    if (pick({0, 0, 1}) == 1)
      args.mask.booleans = {nullptr, DType::boolean, {1, 1, 1, args.k.shape()[1]}};
    const Target target = pick({0, 1}) == 0 ? hopper : warp_targets[random() % warp_targets.size()];
    const Call call = call_of(args);
    const std::vector<Traits> listed = list_kernels(call.spec, target);
    const Resolution resolution = resolve(call, target);
    const int sms = pick({1, 108, 1000});
    const Steps steps = plan_steps({call, nullptr, sms, sms}, resolution);
    REQUIRE(steps.list[steps.main].traits() == resolution.traits());
    for (const Step& step : steps.list) REQUIRE(std::ranges::count(listed, step.traits()) == 1);
    REQUIRE(steps.workspace_bytes <= largest_workspace(call, resolution));
  }
}

TEST_CASE("every kernel fits the shared memory of its targets") {
  for (int dim = 8; dim <= 600; dim += 8) {
    for (int v_dim = 8; v_dim <= 600; v_dim += 8) {
      for (const Traits& traits : list_kernels({DType::bf16, dim, v_dim, MaskKind::none}, hopper)) {
        const bool is_fast = traits.family().value_or(Family::simt) != Family::simt;
        REQUIRE(traits.shared_bytes <= (is_fast ? 227 : 64) * 1024);
        REQUIRE((!is_hopper_forward(traits) || hopper_plan(traits).kv_stages > 0));
      }
    }
  }
}

TEST_CASE("every kernel of the warp family fits the shared memory of its target") {
  constexpr std::array kilobytes{96, 64, 163, 99, 99, 227, 99, 64, 64, 160, 64, 64};
  std::mt19937 random(3);
  for (std::size_t i = 0; i < warp_targets.size(); ++i) {
    for (int dim = 16; dim <= 576; dim += 16) {
      for (int v_dim = 16; v_dim <= 512; v_dim += 16) {
        Spec spec{DType::bf16, dim, v_dim, MaskKind::window};
        if (random() % 2 == 0) spec = modes.at(random() % modes.size()).on(spec);
        for (const Traits& traits :
             list_kernels(nearest_on(warp_targets[i], spec), warp_targets[i], Family::warp)) {
          if (traits.shared_bytes > kilobytes[i] * 1024)
            FAIL(kernel_name(traits) << " on " << traits.target.name());
        }
      }
    }
    SUCCEED();
  }
}

TEST_CASE("every fp32 kernel fits the least shared memory") {
  for (int dim = 8; dim <= 576; dim += 8) {
    for (const bool backward : {false, true}) {
      const Spec spec{.dtype = DType::fp32,
                      .head_dim = dim,
                      .v_head_dim = std::min(dim, 512),
                      .backward = backward};
      for (const Traits& traits : list_kernels(spec, {86}))
        REQUIRE(traits.shared_bytes <= 99 << 10);
    }
  }
}

TEST_CASE("pages change neither the size of a block nor how keys are split") {
  std::vector<Target> targets(warp_targets.begin(), warp_targets.end());
  targets.push_back(hopper);
  for (const Target target : targets) {
    for (int dim = 16; dim <= 512; dim += 16) {
      for (const MaskKind mask : {MaskKind::none, MaskKind::causal, MaskKind::window}) {
        for (const ShapeClass shape : all_shapes) {
          const auto order_of_sums = [&](Layout layout) {
            const Spec spec{DType::fp16, dim, dim, mask, layout};
            const Traits traits = usual_kernel(spec, target, shape);
            return traits.split_kv
                       ? std::tuple(traits.block_keys, traits.tile_rows, traits.min_ctas_per_sm)
                       : std::tuple(traits.block_keys, 0, 0);
          };
          if (order_of_sums(Layout::paged) != order_of_sums(Layout::ragged))
            FAIL("head dim " << dim << " on " << target.name());
        }
      }
    }
    SUCCEED();
  }
}

TEST_CASE("each target takes its own kinds of FP8, and names them") {
  const auto refusal = [](DType dtype, Target target) {
    return error_of([&] {
             list_kernels(Mode{dtype, dtype, dtype, DType::bf16}.on({DType::bf16, 64, 64}), target);
           })
        .remedy();
  };
  CHECK_THAT(refusal(e4m3, {0, 0x942}), has("use fp8_e4m3_fnuz"));
  CHECK_THAT(refusal(DType::fp8_e5m2_fnuz, {0, 0x950}), has("use fp8_e4m3 or"));
  CHECK_THAT(refusal(DType::fp8_e4m3_fnuz, hopper), has("use fp8_e4m3 or"));
  CHECK_THAT(refusal(e4m3, {0, 0x1100}), has("gfx1100 has no FP8"));
}

TEST_CASE("a call with more tiles than can be counted is refused") {
  const Call call = call_of(args_for({.batch = 1 << 20, .heads = 1 << 20, .head_dim = 8}));
  CHECK(error_of([&] { resolve(call, hopper); }).field() == "q.shape");
}

TEST_CASE("targets are read as people write them") {
  for (const char* name : {"sm_90a", "sm_90", "sm90", " SM_90A "})
    CHECK(Target::parse("t", name).name() == "sm_90a");
  for (const char* name : {"gfx90a", " GFX90A", "gfx90a:sramecc+:xnack-"})
    CHECK(Target::parse("t", name).name() == "gfx90a");
  CHECK(Target::parse("t", "sm_120").name() == "sm_120");
  for (const char* name : {"", "sm", "sm_", "sm_61", "sm_9x", "sm_-90", "gfx803", "gfx", "gfx94",
                           "gfxa00", "gfx-942", "gfx942x", "gfx942:bogus", "sm_99999999999"}) {
    CHECK(error_of([&] { Target::parse("t", name); }).field() == "t");
  }
}

}  // namespace attnjit::test
