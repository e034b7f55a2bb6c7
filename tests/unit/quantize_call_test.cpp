// What is refused beside `quantize`, and which kernels and workspace such a call gets.
#include <functional>

#include "resolve/steps.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

ForwardArgs quantizing(const Sizes& sizes, const char* dtype = "fp8_e4m3") {
  ForwardArgs args = args_for(sizes);
  args.quantize = dtype;
  return args;
}

Spec spec_of_kernel(const ForwardArgs& args, Target target) {
  return resolve(call_of(args), target).traits().spec;
}

}  // namespace

TEST_CASE("quantize names what it cannot go with") {
  const auto refused = [](const std::function<void(ForwardArgs&)>& change) {
    ForwardArgs args = quantizing({2, 16, 16, 4, 4, 64});
    change(args);
    const Error error = error_of([&] { resolve(call_of(args), {80}); });
    return fmt::format("{}: {}", error.field(), error.value());
  };
  const Tensor of_each{nullptr, DType::int32, {2}};
  const Tensor in_fp32{nullptr, DType::fp32, {2, 16, 4, 64}};
  CHECK(refused([](auto&) {}) == "quantize: fp8_e4m3");  // Ampere has no FP8.
  CHECK(refused([](auto& args) { args.quantize = "bf16"; }) == R"(quantize: "bf16")");
  CHECK(refused([](auto& args) { args = quantizing({2, 16, 16, 4, 4, 64, 264}); }) ==
        "quantize: given with a head dim above 256");
  CHECK(refused([&](auto& args) { args.q = args.k = args.v = args.out = in_fp32; }) ==
        "quantize: given with tensors that do not have 16 bits");
  CHECK(refused([](auto& args) { args.pages.table = {nullptr, DType::int32, {2, 1}}; }) ==
        "quantize: given with pages");
  CHECK(refused([](auto& args) { args.dropout = {0.1F, {nullptr, DType::int64, {1}}}; }) ==
        "quantize: given with dropout");
  CHECK(refused([](auto& args) { args.batch_invariant = true; }) ==
        "batch_invariant: given with quantize");
  CHECK(refused([](auto& args) { args.descales.k_value = 2; }) == "k_descale: given with quantize");
  CHECK(refused([](auto& args) { args.append.k = args.append.v = args.k; }) ==
        "k_new: given with quantize");
  CHECK(refused([&](auto& args) { args.lengths.cache_batch_idx = of_each; }) ==
        "cache_batch_idx: given with quantize");
}

TEST_CASE("quantize leaves V its 16 bits unless the kernel multiplies it in FP8") {
  ForwardArgs args = quantizing({1, 4096, 4096, 8, 8, 128}, "int8");
  args.fast_softmax = true;
  const Spec on_hopper = spec_of_kernel(args, {90});
  CHECK(on_hopper.v_dtype() == DType::fp8_e4m3);
  CHECK(on_hopper.fast_softmax);
  const Spec on_ada = spec_of_kernel(args, {89});
  CHECK(on_ada.k_dtype() == DType::int8);
  CHECK(on_ada.v_dtype() == DType::bf16);
  CHECK_FALSE(on_ada.fast_softmax);
  CHECK(spec_of_kernel(quantizing({1, 4096, 4096, 8, 8, 256}, "int8"), {90}).v_dtype() ==
        DType::bf16);
}

TEST_CASE("an entry with quantize, or one for its copies, lists each kernel of such a call") {
  const Target target = GENERATE(Target{89}, Target{90});
  const char* dtype = GENERATE("fp8_e4m3", "int8");
  const Call call = call_of(quantizing({1, GENERATE(1, 4096), 4096, 8, 8, 72}, dtype));
  const Resolution resolution = resolve(call, target);
  for (const Spec& entry : {call.spec, resolution.repacking->call().spec}) {
    const std::vector<Traits> listed = list_kernels(entry, target);
    for (const Step& step : plan_steps({call, nullptr, 132, 132}, resolution).list)
      CHECK(std::ranges::count(listed, step.traits()) == 1);
  }
}

TEST_CASE("a batch of no sequences gets a kernel in 8 bits too") {
  ForwardArgs args = quantizing({0, 300, 300, 4, 4, 64});
  args.fast_softmax = GENERATE(false, true);
  CHECK(spec_of_kernel(args, {90}).dtype == DType::fp8_e4m3);
}

TEST_CASE("the workspace of a call that quantises serves fewer sequences in the same tensors") {
  const auto ragged = [](std::int64_t sequences) {
    ForwardArgs args = quantizing({}, "int8");
    args.q = args.k = args.v = args.out = {nullptr, DType::bf16, {4 * 128 * 7 - 1, 8, 64}};
    args.lse = {};
    args.lengths.cu_seqlens_q =
        args.lengths.cu_seqlens_k = {nullptr, DType::int32, {sequences + 1}};
    args.lengths.max_q = args.lengths.max_k = 128;
    const Call call = call_of(args);
    return resolve(call, {90}).repacking->bytes();
  };
  for (std::int64_t sequences = 1; sequences < 40; ++sequences)
    CHECK(ragged(sequences) <= ragged(sequences + 1));
}

}  // namespace attnjit::test
