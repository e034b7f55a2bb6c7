// What is refused of sparse attention, and how it is launched.
#include <functional>

#include "resolve/steps.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

Tensor rows_of(const harness::Shape& shape) { return {nullptr, DType::bf16, shape}; }
Tensor indices_of(const harness::Shape& shape) { return {nullptr, DType::int32, shape}; }

ForwardArgs listed_args(std::int64_t tokens = 5, std::int64_t heads = 8, std::int64_t dim = 64) {
  return {.q = rows_of({tokens, heads, dim}),
          .k = rows_of({30, 16, 2, dim}),
          .v = rows_of({30, 16, 2, dim}),
          .out = rows_of({tokens, heads, dim}),
          .key_lists = {.indices = indices_of({tokens, 1, 2048}),
                        .extra_k = rows_of({100, 2, dim}),
                        .extra_v = rows_of({100, 2, dim}),
                        .extra_indices = indices_of({tokens, 2, 128})}};
}

}  // namespace

TEST_CASE("bad key lists, and what cannot go with them, are refused by their field") {
  using Args = ForwardArgs&;
  const auto refused = [](const std::function<void(Args)>& change) {
    ForwardArgs args = listed_args();
    change(args);
    return error_of([&] { call_of(args); }).field();
  };
  const auto with = [&](Tensor KeyLists::* member, const Tensor& tensor) {
    return refused([&](Args args) { args.key_lists.*member = tensor; });
  };
  CHECK(with(&KeyLists::indices, indices_of({4, 1, 8})) == "key_indices.shape[0]");
  CHECK(with(&KeyLists::indices, indices_of({5, 8, 8})) == "key_indices.shape[1]");
  CHECK(with(&KeyLists::indices, indices_of({5, 1, 1 << 29})) == "key_indices.shape[2]");
  CHECK(with(&KeyLists::indices, {nullptr, DType::int32, {5, 1, 8}, {1, 1, 5}}) ==
        "key_indices.strides[2]");
  CHECK(with(&KeyLists::counts, indices_of({5, 3})) == "key_counts.shape[1]");
  CHECK(with(&KeyLists::last_keys, indices_of({5})) == "last_keys");
  CHECK(with(&KeyLists::extra_k, rows_of({100, 2, 128})) == "extra_k.shape[2]");
  CHECK(with(&KeyLists::extra_k, {}) == "extra_k");
  CHECK(with(&KeyLists::extra_v, rows_of({99, 2, 64})) == "extra_v.shape[0]");
  CHECK(with(&KeyLists::extra_indices, {}) == "extra_key_indices");
  CHECK(refused([](Args args) { args.key_lists.block_size = -1; }) == "key_block_size");
  CHECK(refused([](Args args) { args.v = rows_of({480, 2, 64}); }) == "v.rank");
  CHECK(refused([](Args args) { args.mask = Mask::causal(); }) == "causal");
  CHECK(refused([](Args args) { args.mask = Mask::window(0, 0); }) == "window_left");
  CHECK(refused([](Args args) { args.pages.table = indices_of({5, 4}); }) == "page_table");
  CHECK(refused([](Args args) { args.mods.score = "return score;"; }) == "score_mod");

  ForwardArgs dense = args_for({2, 40, 300, 4, 2, 64});
  dense.key_lists.counts = indices_of({80});
  CHECK(error_of([&] { call_of(dense); }).field() == "key_indices");
}

TEST_CASE("key lists take listed kernels, need no plan, and are split only if they are few") {
  const Target target = GENERATE(Target{90}, Target{80}, Target{.gfx = 0x942});
  const int tokens = GENERATE(1, 50'000);
  const Call call = call_of(listed_args(tokens, GENERATE(2, 32, 256), GENERATE(64, 512)));
  const Resolution resolution = resolve(call, target, {});
  CHECK_FALSE(resolution.obstacle);
  CHECK(std::ranges::count(list_kernels(call.spec, target), resolution.traits()) == 1);
  CHECK(plan_steps({call, nullptr, 132, 132}, resolution).list.size() == (tokens == 1 ? 2 : 1));
}

TEST_CASE("a second cache that would need a copy is read as it lies") {
  CHECK(resolve(call_of(listed_args(5, 8, 36)), {90}, {}).traits().family() == Family::warp);
}

}  // namespace attnjit::test
