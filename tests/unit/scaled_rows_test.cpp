// What is refused of caches with scales, and which kernels they get.
#include "harness/scaled_rows.hpp"

#include <functional>

#include "families/hopper/budget.hpp"
#include "resolve/resolve.hpp"
#include "resolve/steps.hpp"
#include "spec/append_call.hpp"
#include "support/eight_bit.hpp"
#include "support/helpers.hpp"
#include "support/plans.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

/// Addresses a gigabyte apart, with no memory behind them.
const char* place(std::uintptr_t number) {
  return reinterpret_cast<const char*>(number << 30);  // NOLINT(performance-no-int-to-ptr)
}

Tensor bytes(const char* data, const harness::Shape& shape, const harness::Shape& strides = {}) {
  return {data, DType::uint8, shape, strides};
}

ForwardArgs over_nvfp4() {
  ForwardArgs args = args_for({2, 1, 16, 4, 2, 128}, DType::bf16, place(1));
  args.k = bytes(place(2), {2, 16, 2, 64});
  args.v = moved(args.k, place(3));
  args.scales = {"nvfp4", bytes(place(6), {2, 16, 2, 8}), bytes(place(7), {2, 16, 2, 8})};
  return args;
}

ForwardArgs over_mla(int record, std::int64_t head_dim) {
  ForwardArgs args = args_for({2, 1, 16, 4, 1, head_dim, 512}, DType::bf16, place(1));
  args.k = bytes(place(2), {2, 16, 1, record});
  args.v = Tensor(place(2), DType::uint8, harness::Shape{2, 16, 1, 512}, args.k.strides());
  args.scales.format = fmt::format("mla_{}", record);
  return args;
}

std::string refused(ForwardArgs args, const std::function<void(ForwardArgs&)>& change) {
  change(args);
  return error_of([&] { call_of(args).checked_tensors(); }).field();
}

}  // namespace

TEST_CASE("misshapen scales and rows are refused by their fields") {
  using Args = ForwardArgs&;
  const ForwardArgs good = over_nvfp4();
  CHECK(call_of(good).spec == in_format(KvFormat::nvfp4, {DType::bf16, 128, 128}));
  CHECK(refused(good, [](Args a) { a.scales.format = "fp4"; }) == "kv_format");
  CHECK(refused(good, [](Args a) { a.scales.k = {}; }) == "k_scales");
  CHECK(refused(good, [](Args a) { a.scales.v = bytes(place(7), {2, 16, 2, 4}); }) ==
        "v_scales.shape[3]");
  CHECK(refused(good, [](Args a) { a.scales.v = bytes(place(7), {2, 15, 2, 8}); }) ==
        "v_scales.shape[1]");
  CHECK(refused(good, [](Args a) { a.scales.k = moved(a.scales.k, place(6) + 2); }) ==
        "k_scales.data");
  CHECK(refused(good, [](Args a) { a.scales.v = moved(a.scales.v, nullptr); }) == "v_scales.data");
  CHECK(refused(good, [](Args a) { a.k = bytes(place(2), {2, 16, 2, 64}, {4096, 132, 66, 1}); }) ==
        "k.strides[2]");
  CHECK(refused(good, [](Args a) { a.v = bytes(place(3), {2, 16, 2, 60}); }) == "v.shape[3]");
  CHECK(refused(good, [](Args a) { a.q = {place(1), DType::int8, a.q.shape()}; }) == "kv_format");
  CHECK(refused(good, [](Args a) { a.descales.k = {place(8), DType::fp32, {1, 1, 1}}; }) ==
        "k_descale.rank");
  const auto append_over_scales = [](Args a) {
    a.append.k = a.append.v = {place(6), DType::bf16, {2, 1, 2, 128}};
  };
  CHECK(refused(good, append_over_scales) == "k_scales.data");
}

TEST_CASE("MLA's rows bring their own scales and their own V") {
  using Args = ForwardArgs&;
  const Call call = call_of(over_mla(584, 512));
  CHECK(call.has_values_in_keys());
  CHECK(call.k.strides[row_axis] == 576);
  CHECK(call.k_scales.address() - call.k.address() == std::uintptr_t{16} * 576);
  CHECK(call.k_scales.strides == std::array<std::int64_t, 4>{std::int64_t{16} * 584, 8, 0, 1});

  const ForwardArgs good = over_mla(656, 576);
  CHECK(refused(good, [](Args a) { a.v = moved(a.v, place(3)); }) == "v");
  CHECK(refused(good, [](Args a) { a.scales.k = bytes(place(6), {2, 16, 1, 16}); }) == "k_scales");
  CHECK(refused(over_mla(528, 576), [](Args) {}) == "the head dim of q");
  const auto pad_rows = [](Args a) { a.k = bytes(place(2), {2, 16, 1, 584}, {16384, 640, 0, 1}); };
  CHECK(refused(over_mla(584, 512), pad_rows) == "k.strides[1]");
  const auto reverse_batch = [](Args a) {
    a.k = bytes(place(2), {2, 16, 1, 656}, {-16384, 656, 0, 1});
    a.v = bytes(place(2), {2, 16, 1, 512}, {-16384, 656, 0, 1});
  };
  CHECK(refused(good, reverse_batch) == "k.strides[0]");
}

TEST_CASE("only floats are appended to a cache with scales") {
  const ForwardArgs cache = over_nvfp4();
  AppendArgs args{.k = {nullptr, DType::bf16, {3, 2, 128}},
                  .k_cache = cache.k,
                  .slots = {nullptr, DType::int32, {3}},
                  .scales = {"nvfp4", cache.scales.k}};
  CHECK(AppendCall::checked(args.to_c()).spec.kv_format == KvFormat::nvfp4);
  args.k = bytes(nullptr, {3, 2, 64});
  CHECK(error_of([&] { AppendCall::checked(args.to_c()); }).field() == "k.dtype");
}

TEST_CASE("every kernel over a cache with scales fits a multiprocessor") {
  std::vector specs{in_format(KvFormat::mla_656, {DType::bf16, 576, 512}),
                    in_format(KvFormat::mla_584, {DType::bf16, 512, 512})};
  for (int dim = 16; dim <= 512; dim += dim < 256 ? 48 : 128) {
    for (const KvFormat format : {KvFormat::token_scales, KvFormat::nvfp4})
      specs.push_back(in_format(format, {DType::bf16, dim, dim, MaskKind::causal, Layout::paged}));
  }
  for (const Spec& spec : specs) {
    for (const Traits& traits : list_main_kernels(spec, {90}, Family::hopper)) {
      CAPTURE(kernel_name(traits));
      CHECK(traits.shared_bytes <= hopper::shared_memory_bytes);
    }
  }
}

TEST_CASE("paged prefill loads one block with scales while it widens another") {
  for (const KvFormat format : {KvFormat::token_scales, KvFormat::nvfp4}) {
    const Spec spec = in_format(format, {DType::bf16, 128, 128, MaskKind::causal, Layout::paged});
    CHECK(hopper_plan(usual_kernel(spec, {90}, ShapeClass::plain)).raw_stages >= 2);
  }
}

TEST_CASE("a format's own codes need no FP8 instructions, and a token's scales do") {
  const Call call = call_of(over_nvfp4());
  CHECK(resolve(call, {80}).traits().family() == Family::warp);
  CHECK(resolve(call, {.gfx = 0x942}).traits().family() == Family::warp);
  const Spec by_token = in_format(KvFormat::token_scales, call.spec);
  CHECK(error_of([&] { list_kernels(by_token, {80}); }).field() == "the dtype of k");
}

TEST_CASE("a bound on the keys gets a cache with scales widened, if that takes only one launch") {
  const auto resolved = [](std::int64_t queries, std::int64_t pages, bool ragged = false) {
    ForwardArgs args = args_for({4, queries, 16, 32, 8, 128});
    args.k = args.v = bytes(nullptr, {4096, 16, 8, 64});
    args.scales = {"nvfp4", bytes(nullptr, {4096, 16, 8, 8}), bytes(nullptr, {4096, 16, 8, 8})};
    args.lse = {};
    args.mask = Mask::causal();
    args.pages.table = {nullptr, DType::int32, {4, pages}};
    args.lengths.seqused_k = {nullptr, DType::int32, {4}};
    if (ragged) {
      args.q = args.out = {nullptr, DType::bf16, {4 * queries, 32, 128}};
      args.lengths.cu_seqlens_q = {nullptr, DType::int32, {5}};
      args.lengths.max_q = static_cast<int>(queries);
    }
    return resolve(call_of(args), {90});
  };
  const Resolution chunk = resolved(256, 512);
  CHECK((chunk.traits().widened_first && chunk.passes.size() == 1));
  CHECK_FALSE(resolved(256, 16).traits().widened_first);
  CHECK_FALSE(resolved(64, 512).traits().widened_first);
  CHECK_FALSE(resolved(256, 512, true).traits().widened_first);
}

TEST_CASE("the reference rounds NVFP4 to nearest even, under a scale that is rounded first") {
  harness::Array row = harness::Array::filled(DType::fp32, {1, 1, 1, 16}, 0);
  std::ranges::copy(std::array{12.1F, -0.5F, 1.5F, 2.5F, -3.5F, 5.F, 7.F, 10.F},
                    row.values.begin());
  const auto [values, data, scales] = harness::ScaledRows::of(row, {KvFormat::nvfp4});
  CHECK(scales.values == std::vector<float>{0x40});
  CHECK(data.values == std::vector<float>{0x87, 0x22, 0x4c, 0x66, 0, 0, 0, 0});
  CHECK(std::vector(values.values.begin(), values.values.begin() + 8) ==
        std::vector<float>{12, 0, 2, 2, -4, 4, 8, 8});
}

}  // namespace attnjit::test
