// What is refused of 8-bit tensors and their descales, and which kernels they get.
#include <functional>

#include "families/hopper/budget.hpp"
#include "resolve/steps.hpp"
#include "spec/append_call.hpp"
#include "spec/convert_call.hpp"
#include "support/eight_bit.hpp"
#include "support/helpers.hpp"
#include "support/plans.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

Tensor floats(const harness::Shape& shape) { return {nullptr, DType::fp32, shape}; }
Tensor as(DType dtype, const Tensor& tensor) { return {tensor.data(), dtype, tensor.shape()}; }

ForwardArgs args_in(const Mode& mode, const Sizes& sizes) {
  ForwardArgs args = args_for(sizes);
  const auto set = [](Tensor& tensor, DType dtype) {
    tensor = as(dtype, tensor);
    return is_quantised(dtype) ? floats({1}) : Tensor();
  };
  args.descales = {set(args.q, mode.q), set(args.k, mode.k), set(args.v, mode.v),
                   set(args.out, mode.out)};
  return args;
}

}  // namespace

TEST_CASE("a missing or misshapen descale is refused by its field") {
  const auto refused = [](const std::function<void(Descales&)>& change) {
    ForwardArgs args = args_in(modes[0], {2, 40, 300, 4, 2, 64});
    change(args.descales);
    return error_of([&] { call_of(args); }).field();
  };
  CHECK(refused([](Descales& d) { d.q = {}; }) == "q_descale");
  CHECK(refused([](Descales& d) { d.v = {}; }) == "v_descale");
  CHECK(refused([](Descales& d) { d.k_value = 2; }) == "k_descale_value");
  CHECK(refused([](Descales& d) { d.out_value = -1; }) == "out_descale_value");
  CHECK(refused([](Descales& d) { d.k = as(DType::bf16, d.k); }) == "k_descale.dtype");
  CHECK(refused([](Descales& d) { d.k = floats({4}); }) == "k_descale.shape[0]");
  CHECK(refused([](Descales& d) { d.q = floats({2, 3}); }) == "q_descale.shape[1]");
  CHECK(refused([](Descales& d) { d.q = floats({3, 4}); }) == "q_descale.shape[0]");
  CHECK(refused([](Descales& d) { d.v = floats({2, 2, 1}); }) == "v_descale.rank");
  CHECK(refused([](Descales& d) { d.k = floats({2, 2, 5}); }) == "k_descale_block");
  CHECK(refused([](Descales& d) { d.k_block = 64; }) == "k_descale_block");
  CHECK(refused([](Descales& d) { d.k = floats({2, 2, 6}), d.k_block = 50; }) == "k_descale_block");
  CHECK(refused([](Descales& d) { d.k = floats({2, 2, 4}), d.k_block = 64; }) ==
        "k_descale.shape[2]");
  CHECK(refused([](Descales& d) { d.q = floats({2, 2, 3}), d.q_block = 32; }) ==
        "q_descale.shape[2]");
}

TEST_CASE("only a descale beside a float, other than the number 1, takes kernels of its own") {
  const auto is_flagged = [](const Mode& mode, const std::function<void(Descales&)>& change) {
    ForwardArgs args = args_in(mode, {});
    change(args.descales);
    return call_of(args).spec.float_descales;
  };
  CHECK_FALSE(is_flagged(modes[1], [](Descales& d) { d = {.k_value = 2, .v_value = 3}; }));
  CHECK_FALSE(is_flagged(modes[1], [](Descales& d) { d.q_value = d.out_value = 1; }));
  CHECK(is_flagged(modes[1], [](Descales& d) { d.q_value = 2; }));
  CHECK(is_flagged(modes[1], [](Descales& d) { d.q = d.k; }));
  CHECK(is_flagged(modes[0], [](Descales& d) { d.out = d.k; }));
}

TEST_CASE("dtypes that do not go together are refused by the odd one") {
  const auto refused = [](const Mode& mode) {
    return error_of([&] { call_of(args_in(mode, {})); }).field();
  };
  CHECK(refused({e4m3, e5m2, e4m3, DType::bf16}) == "k.dtype");
  CHECK(refused({DType::bf16, e4m3, DType::int8, DType::bf16}) == "v.dtype");
  CHECK(refused({e4m3, e4m3, DType::fp32, DType::bf16}) == "v.dtype");
  CHECK(refused({e4m3, e4m3, e4m3, DType::int32}) == "out.dtype");
  CHECK(refused({DType::bf16, e4m3, e4m3, DType::fp16}) == "out.dtype");
}

TEST_CASE("FP8 is refused where the target lacks it, and int8 is not") {
  const Call fp8 = call_of(args_in(modes[1], {}));
  const Error error = error_of([&] { resolve(fp8, {80}); });
  CHECK(error.code() == ErrorCode::unsupported);
  CHECK_THAT(error.what(), has("the dtype of k is fp8_e4m3") && has("sm_80") && has("sm_89"));
  CHECK(error_of([&] { list_kernels(fp8.spec, {86}); }).code() == ErrorCode::unsupported);
  CHECK(resolve(fp8, {89}).traits().family() == Family::warp);
  CHECK(resolve(call_of(args_in(modes[2], {})), {70}).traits().family() == Family::warp);
}

TEST_CASE("every 8-bit kernel that a call gets is listed, and fits a multiprocessor") {
  for (const Mode& mode : modes) {
    for (int dim = 16; dim <= 512; dim += dim < 256 ? 48 : 128) {
      for (const std::int64_t queries : {1, 9, 700, 3000}) {
        const Call call = call_of(args_in(mode, {8, queries, queries + 100, 32, 8, dim}));
        const Traits traits = resolve(call, {90}, Family::hopper).traits();
        const hopper::ForwardPlan plan = hopper_plan(traits);
        const auto registers = hopper::Registers::of(call.spec, plan);
        CAPTURE(kernel_name(traits));
        CHECK(std::ranges::count(list_kernels(call.spec, {90}), traits) == 1);
        CHECK(traits.shared_bytes <= hopper::shared_memory_bytes);
        CHECK(plan.sliced_k == (queries == 1 && dim <= 256));
        const int consumers = plan.wide_head ? registers.consumer + registers.follower
                                             : registers.consumer * plan.warpgroups;
        CHECK(consumers + registers.producer + registers.converter <=
              (traits.threads == 384 ? 504 : 512));
      }
    }
  }
}

TEST_CASE("an 8-bit cache is widened first where many queries see each key") {
  const auto is_widened = [](const ForwardArgs& args) {
    return resolve(call_of(args), {90}).traits().widened_first;
  };
  const ForwardArgs prompt = args_in(modes[1], {1, 8192, 8192, 32, 8});
  CHECK(is_widened(prompt));
  CHECK(resolve(call_of(prompt), {90}).traits().tile_rows == 192);
  CHECK_FALSE(is_widened(args_in(modes[1], {16, 128, 4096, 32, 8})));
  CHECK_FALSE(is_widened(args_in(modes[1], {1, 8192, 64, 32, 8})));
  CHECK_FALSE(is_widened(args_in(modes[1], {1, 8192, 1 << 20, 32, 8})));
  CHECK_FALSE(is_widened(args_in(modes[0], {1, 8192, 8192, 32, 8})));

  ForwardArgs args = prompt;
  args.batch_invariant = true;
  CHECK_FALSE(is_widened(args));
  args = prompt;
  args.mask = {.is_causal = true, .window_left = 300};
  CHECK_FALSE(is_widened(args));

  alignas(16) char memory[16]{};
  args = prompt;
  args.workspace = {memory, largest_workspace(call_of(prompt), resolve(call_of(prompt), {90}))};
  CHECK(is_widened(args));
  args.workspace.bytes /= 2;
  CHECK_FALSE(is_widened(args));
}

TEST_CASE("an FP8 V is transposed first where many queries see each key, and no exact LSE is due") {
  const auto is_transposed = [](const ForwardArgs& args) {
    return hopper_plan(resolve(call_of(args), {90}).traits()).transposed_first;
  };
  ForwardArgs narrow = args_in(modes[0], {1, 8192, 8192, 32, 8});
  narrow.lse = {};
  CHECK_FALSE(is_transposed(narrow));
  narrow.fast_softmax = true;
  CHECK(is_transposed(narrow));
  ForwardArgs int8_scores = args_in(modes[6], {1, 8192, 8192, 32, 8});
  int8_scores.lse = {};
  CHECK(is_transposed(int8_scores));

  ForwardArgs args = args_in(modes[0], {1, 8192, 8192, 32, 8, 256});
  args.lse = {};
  CHECK(is_transposed(args));

  ForwardArgs tight = args;
  alignas(16) char memory[16]{};
  tight.workspace = {memory, largest_workspace(call_of(args), resolve(call_of(args), {90}))};
  CHECK(is_transposed(tight));
  tight.workspace.bytes = 0x100000;
  CHECK_FALSE(is_transposed(tight));

  args.lse = {nullptr, DType::fp32, {1, 32, 8192}};
  CHECK_FALSE(is_transposed(args));
  args.fast_softmax = true;
  CHECK(is_transposed(args));
  args.batch_invariant = true;
  CHECK_FALSE(is_transposed(args));

  ForwardArgs chunk = args_in(modes[0], {16, 100, 8192, 32, 8});
  chunk.fast_softmax = true;
  CHECK_FALSE(is_transposed(chunk));
}

TEST_CASE("fast_softmax is refused where the weights cannot have 8 bits") {
  ForwardArgs args = args_in(modes[GENERATE(1, 2, 3)], {});
  args.fast_softmax = true;
  CHECK(error_of([&] { call_of(args); }).field() == "fast_softmax");
}

TEST_CASE("a page table as wide as a model's limit leaves the widened copy bounded") {
  ForwardArgs args = args_in(modes[1], {256, 1, 16, 32, 8});
  args.q = args.out = {nullptr, DType::bf16, {8192, 32, 128}};
  args.lse = {};
  args.mask = Mask::causal();
  args.pages.table = {nullptr, DType::int32, {256, 8192}};
  args.lengths = {.cu_seqlens_q = {nullptr, DType::int32, {257}},
                  .seqused_k = {nullptr, DType::int32, {256}}};
  const Call call = call_of(args);
  const Resolution resolution = resolve(call, {90});
  CHECK((resolution.traits().widened_first && !resolution.passes[1].traits.widened_first));
  const Steps steps = plan_steps({call, nullptr, 144, 144}, resolution);
  const std::vector<Traits> listed = list_kernels(call.spec, {90});
  for (const Step& step : steps.list) CHECK(std::ranges::count(listed, step.traits()) == 1);
  CHECK(steps.workspace_bytes <= largest_workspace(call, resolution));
  CHECK(largest_workspace(call, resolution) < 400 << 20);
  args.mask = Mask::window(4095, 0);
  CHECK(resolve(call_of(args), {90}).traits().widened_first);
}

TEST_CASE("new keys that cannot be quantised are refused") {
  ForwardArgs args = args_in(modes[0], {1, 1, 64});
  args.append.k = args.append.v = as(DType::bf16, args.q);
  CHECK(call_of(args).append.k.given());
  args.append.rotary = {floats({64, 8}), floats({64, 8})};
  CHECK(error_of([&] { call_of(args); }).field() == "rotary_cos");
  args.append.rotary = {};
  args.descales.k = floats({1, 1, 1});
  args.descales.k_block = 64;
  CHECK(error_of([&] { call_of(args); }).field() == "k_new.dtype");

  AppendArgs alone{.k = args.append.k, .k_cache = args.k, .slots = {nullptr, DType::int32, {1, 1}}};
  CHECK(error_of([&] { AppendCall::checked(alone.to_c()); }).value() == "missing");
  alone.k = args.q;
  alone.k_descale = floats({1});
  CHECK(error_of([&] { AppendCall::checked(alone.to_c()); }).value() == "given");
}

TEST_CASE("a bad conversion is refused by its field") {
  const Tensor input = floats({4, 6});
  const auto refused = [](const ConvertArgs& args) {
    return error_of([&] { ConvertCall::checked(args.to_c()); }).field();
  };
  CHECK(refused({input}) == "output");
  CHECK(refused({input, floats({24})}) == "output.shape");
  CHECK(refused({as(DType::int32, input), input}) == "input.dtype");
  CHECK(refused({{nullptr, DType::fp32, {4, 6}, {1, 4}}, input}) == "input.strides[1]");
  CHECK(refused({floats({1LL << 40, 1LL << 40}), input}) == "input.shape[0]");
  CHECK(refused({input, input, floats({2})}) == "input_descale.shape[0]");
  CHECK(refused({.input = input, .output = as(e4m3, input), .derive_descale = true}) ==
        "output_descale");
  CHECK(refused({.input = input, .output_descale = floats({1}), .amax = floats({1})}) == "output");
}

}  // namespace attnjit::test
