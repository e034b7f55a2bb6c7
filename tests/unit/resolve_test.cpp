#include "resolve/resolve.hpp"

#include <random>

#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {

constexpr Target hopper{90};

TEST_CASE("aligned 16-bit calls take the hopper family") {
  const DType dtype = GENERATE(DType::fp16, DType::bf16);
  for (const auto& [dim, v_dim] :
       {std::pair(64, 64), {128, 128}, {256, 256}, {192, 128}, {72, 72}, {512, 512}, {576, 512}}) {
    const Sizes sizes{.q_len = 7, .kv_len = 999, .head_dim = dim, .v_head_dim = v_dim};
    CHECK(resolve(call_of(args_for(sizes, dtype)), hopper).traits.family == Family::hopper);
  }
}

TEST_CASE("a call that falls to simt says why, and can refuse to") {
  const auto expect = [](ForwardArgs args, Target target, const std::string& field) {
    CAPTURE(field);
    const Resolution resolution = resolve(call_of(args), target);
    CHECK(resolution.traits.family == Family::simt);
    CHECK((resolution.obstacle && resolution.obstacle->field() == field));
    CHECK(error_of([&] { resolve(call_of(args), target, Family::hopper); }).field() == field);
    args.refuse_simt = true;
    CHECK(error_of([&] { resolve(call_of(args), target); }).code() == ErrorCode::unsupported);
  };
  const Sizes sizes{.q_len = 8, .kv_len = 8};
  expect(args_for(sizes), {80}, "the target");
  expect(args_for(sizes, DType::fp32), hopper, "dtype");
  expect(args_for({.head_dim = 59}), hopper, "head_dim");
  expect(args_for({.v_head_dim = 520}), hopper, "v_head_dim");

  ForwardArgs args = args_for(sizes);
  args.v = {nullptr, DType::bf16, {1, 8, 4, 128}, {0, 516, 128, 1}};
  expect(args, hopper, "v.strides[1]");
  alignas(16) const char memory[16]{};
  args.q = moved(args.q, memory + 2);
  expect(args, hopper, "q.data");
}

TEST_CASE("every kernel that a call can get is in its spec's list") {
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
    const Target target{pick({80, 90})};
    const Call call = call_of(args);
    const std::vector<Traits> listed = list_kernels(call.spec, target);
    REQUIRE(std::ranges::count(listed, resolve(call, target).traits) == 1);
  }
}

TEST_CASE("every kernel fits the shared memory of its targets") {
  for (int dim = 8; dim <= 600; dim += 8) {
    for (int v_dim = 8; v_dim <= 600; v_dim += 8) {
      for (const Traits& traits : list_kernels({DType::bf16, dim, v_dim, MaskKind::none}, hopper)) {
        REQUIRE(traits.shared_bytes <= (traits.family == Family::hopper ? 227 : 64) * 1024);
        REQUIRE((traits.hopper.warpgroups == 0 || traits.hopper.kv_stages > 0));
      }
    }
  }
}

TEST_CASE("a call with more tiles than can be counted is refused") {
  const Call call = call_of(args_for({.batch = 1 << 20, .heads = 1 << 20, .head_dim = 8}));
  CHECK(error_of([&] { resolve(call, hopper); }).field() == "q.shape");
}

TEST_CASE("targets are read as people write them") {
  for (const char* name : {"sm_90a", "sm_90", "sm90", " SM_90A "})
    CHECK(Target::parse("t", name).name() == "sm_90a");
  CHECK(Target::parse("t", "sm_120").name() == "sm_120");
  for (const char* name :
       {"", "sm", "sm_", "sm_61", "sm_9x", "sm_-90", "gfx942", "sm_99999999999"}) {
    CHECK(error_of([&] { Target::parse("t", name); }).field() == "t");
  }
}

}  // namespace attnjit::test
