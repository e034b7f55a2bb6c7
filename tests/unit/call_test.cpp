#include <functional>
#include <random>
#include <set>

#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

const Sizes sizes{.batch = 2, .q_len = 5, .kv_len = 9, .heads = 4, .kv_heads = 2};

/// No test here reads through it.
const char* address(std::uintptr_t value) {
  return reinterpret_cast<const char*>(value);  // NOLINT(performance-no-int-to-ptr)
}

attnjit_tensor c_shaped(DType dtype, const harness::Shape& shape) {
  return Tensor(nullptr, dtype, shape).to_c();
}

View view_of(const Tensor& tensor) { return View::checked("t", tensor.to_c(), 4, ""); }

std::multiset<std::uintptr_t> element_addresses(const View& view) {
  std::multiset<std::uintptr_t> addresses;
  for (int index = 0; index < view.shape[0] * view.shape[1] * view.shape[2] * view.shape[3];
       ++index) {
    std::int64_t offset = 0;
    for (int axis = 0, rest = index; axis < 4; rest /= view.shape[axis++]) {
      offset += rest % view.shape[axis] * view.strides[axis];
    }
    addresses.insert(view.address() + 2 * offset);
  }
  return addresses;
}

}  // namespace

TEST_CASE("a bad call is refused with its field and value") {
  struct Case {
    std::string field;
    std::string value;
    std::function<void(attnjit_forward_args&)> spoil;
  };
  const std::vector<Case> cases{
      {"q", "missing", [](auto& a) { a.q = {}; }},
      {"q.shape[2]", "0", [](auto& a) { a.q.shape[2] = 0; }},
      {"k.shape[2]", "0", [](auto& a) { a.k.shape[2] = 0; }},
      {"k.shape[2]", "2", [](auto& a) { a.q.shape[2] = 7; }},
      {"q.shape[3]", "0", [](auto& a) { a.q.shape[3] = 0; }},
      {"k.rank", "3", [](auto& a) { a.k.rank = 3; }},
      {"k.rank", "99", [](auto& a) { a.k.rank = 99; }},
      {"v.dtype", "fp16", [](auto& a) { a.v.dtype = ATTNJIT_FP16; }},
      {"q.dtype", "257", [](auto& a) { a.q.dtype = 257; }},
      {"lse.dtype", "bf16", [](auto& a) { a.lse.dtype = ATTNJIT_BF16; }},
      {"k.shape[0]", "3", [](auto& a) { a.k.shape[0] = 3; }},
      {"k.shape[3]", "64", [](auto& a) { a.k.shape[3] = 64; }},
      {"v.shape[1]", "8", [](auto& a) { a.v.shape[1] = 8; }},
      {"v.shape[2]", "1", [](auto& a) { a.v.shape[2] = 1; }},
      {"out.shape[1]", "4", [](auto& a) { a.out.shape[1] = 4; }},
      {"out.shape[2]", "2", [](auto& a) { a.out.shape[2] = 2; }},
      {"out.shape[3]", "64", [](auto& a) { a.out.shape[3] = 64; }},
      {"lse.shape[1]", "3", [](auto& a) { a.lse.shape[1] = 3; }},
      {"lse.shape[2]", "4", [](auto& a) { a.lse.shape[2] = 4; }},
      {"q.shape[1]", "-1", [](auto& a) { a.q.shape[1] = -1; }},
      {"q.shape", "1073741824", [](auto& a) { a.q.shape[0] = a.q.shape[1] = 1 << 30; }},
      {"k.strides[1]", "-9223372036854775808", [](auto& a) { a.k.strides[1] = INT64_MIN; }},
      {"out.strides", "share an address", [](auto& a) { a.out.strides[1] = 0; }},
      {"v.data", "null", [](auto& a) { a.v.data = nullptr; }},
      {"lse.data", "null", [](auto& a) { a.lse.data = nullptr; }},
      {"q.data", "0x", [](auto& a) { a.q.data = static_cast<char*>(a.q.data) + 1; }},
      {"out.data", "overlaps q", [](auto& a) { a.out.data = a.q.data; }},
      {"out.data", "overlaps v", [](auto& a) { a.out.data = static_cast<char*>(a.v.data) - 16; }},
      {"out.data", "overlaps lse", [](auto& a) { a.lse.data = a.out.data; }},
      {"has_scale", "0", [](auto& a) { a.scale = 2; }},
      {"scale", "nan", [](auto& a) { a.has_scale = 1, a.scale = NAN; }},
      {"mask_alignment", "2", [](auto& a) { a.mask_alignment = 2; }},
      {"sm_margin", "-1", [](auto& a) { a.sm_margin = -1; }},
      {"q.dtype", "int32", [](auto& a) { a.q.dtype = ATTNJIT_INT32; }},
      {"window_left", "-2", [](auto& a) { a.window_left = -2; }},
      {"has_window", "0", [](auto& a) { a.has_window = 0; }},
      {"chunk", "-1", [](auto& a) { a.chunk = -1; }},
      {"key_start", "3", [](auto& a) { a.key_start = 3; }},
      {"mask_alignment", "bottom-right", [](auto& a) { a.offset = 3; }},
      {"softcap", "-1", [](auto& a) { a.softcap = -1; }},
      {"alibi_heads", "3", [](auto& a) { a.alibi_heads = 3; }},
      {"alibi_slopes.shape[0]", "3", [](auto& a) { a.alibi_slopes = c_shaped(DType::fp32, {3}); }},
      {"sinks.dtype", "int8", [](auto& a) { a.sinks = c_shaped(DType::int8, {4}); }},
      {"bidirectional_ranges.shape[2]", "3",
       [](auto& a) { a.bidirectional_ranges = c_shaped(DType::int32, {1, 2, 3}); }},
      {"bidirectional_ranges.dtype", "int64",
       [](auto& a) { a.bidirectional_ranges = c_shaped(DType::int64, {1, 2, 2}); }},
      {"bias.dtype", "fp16", [](auto& a) { a.bias = c_shaped(DType::fp16, {1, 1, 5, 9}); }},
      {"bias.shape[3]", "8", [](auto& a) { a.bias = c_shaped(DType::fp32, {1, 1, 5, 8}); }},
      {"bias.shape[1]", "2", [](auto& a) { a.bias = c_shaped(DType::fp32, {1, 2, 5, 9}); }},
      {"q.rank", "4", [](auto& a) { a.cu_seqlens_q = c_shaped(DType::int32, {3}); }},
      {"seqused_k.shape[0]", "3", [](auto& a) { a.seqused_k = c_shaped(DType::int32, {3}); }},
      {"seqused_q.dtype", "fp32", [](auto& a) { a.seqused_q = c_shaped(DType::fp32, {2}); }},
      {"seqused_q.data", "null", [](auto& a) { a.seqused_q = c_shaped(DType::int32, {2}); }},
      {"page_table.shape[0]", "5", [](auto& a) { a.page_table = c_shaped(DType::int32, {5, 2}); }},
      {"page_table", "missing", [](auto& a) { a.page_starts = c_shaped(DType::int32, {3}); }},
      {"max_q or max_k", "below", [](auto& a) { a.max_k = 2; }},
      {"workspace", "null", [](auto& a) { a.workspace_bytes = 8; }},
  };
  const attnjit_forward_args good = args_for(sizes, DType::bf16, address(1 << 20)).to_c();
  CHECK_NOTHROW(Call::checked(good).checked_tensors());
  for (const Case& bad : cases) {
    CAPTURE(bad.field, bad.value);
    attnjit_forward_args args = good;
    bad.spoil(args);
    const Error error = error_of([&] { Call::checked(args).checked_tensors(); });
    CHECK(error.code() == ErrorCode::invalid_argument);
    CHECK(error.field() == bad.field);
    CHECK_THAT(error.value(), has(bad.value));
    CHECK(error.remedy().size() > 10);
  }
}

TEST_CASE("a call's defaults are bottom-right and 1/sqrt(head_dim)") {
  ForwardArgs args = args_for({.q_len = 3, .kv_len = 10, .head_dim = 64});
  CHECK(!call_of(args).mask.offset);
  CHECK(call_of(args).score.scale == 0.125);
  args.mask = Mask::causal(Alignment::top_left);
  args.scale = 0;
  CHECK(call_of(args).mask.offset == 0);
  CHECK(call_of(args).score.scale == 0);
}

TEST_CASE("an output may be a slice of the tensor that holds the inputs") {
  const auto slice = [](std::uintptr_t column) {
    return view_of({address(4096 + 2 * column), DType::bf16, {2, 5, 4, 8}, {640, 128, 8, 1}});
  };
  CHECK_FALSE(may_overlap(slice(96), slice(0)));
  CHECK_FALSE(may_overlap(slice(0), slice(32)));
  CHECK(may_overlap(slice(0), slice(31)));
  CHECK(may_overlap(slice(97), slice(0)));
}

TEST_CASE("no overlap goes unnoticed") {
  std::mt19937 random(1);
  const auto draw = [&](int low, int high) {
    return std::uniform_int_distribution<std::int64_t>(low, high)(random);
  };
  const auto any_view = [&] {
    return view_of({address(4096 + 2 * draw(0, 40)),
                    DType::bf16,
                    {draw(1, 3), draw(1, 3), draw(1, 2), draw(1, 3)},
                    {12 * draw(-3, 3), 6 * draw(-2, 2), draw(-4, 4), draw(0, 2)}});
  };
  int cleared = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const View a = any_view();
    const View b = any_view();
    const auto in_a = element_addresses(a);
    const auto in_b = element_addresses(b);
    if (!may_overlap_itself(a)) REQUIRE(std::ranges::adjacent_find(in_a) == in_a.end());
    if (may_overlap(a, b)) continue;
    ++cleared;
    REQUIRE(std::ranges::none_of(in_a, [&](std::uintptr_t at) { return in_b.contains(at); }));
  }
  CHECK(cleared > 1000);
}

}  // namespace attnjit::test
