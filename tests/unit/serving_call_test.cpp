// What is refused of shaped masks, mods, new keys and merges.
#include <functional>

#include "resolve/steps.hpp"
#include "spec/append_call.hpp"
#include "spec/merge_call.hpp"
#include "support/helpers.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

Tensor shaped(DType dtype, const harness::Shape& shape) { return {nullptr, dtype, shape}; }

/// Compared, and never read.
const char* at_gigabyte(std::uintptr_t gigabytes) {
  return reinterpret_cast<const char*>(gigabytes << 30);  // NOLINT(performance-no-int-to-ptr)
}

ForwardArgs with_q_rope(std::int64_t columns) {
  ForwardArgs args = args_for({2, 300, 300, 4, 4, 192, 128});
  args.q = shaped(DType::bf16, {2, 300, 4, 192 - columns});
  args.q_rope = shaped(DType::bf16, {2, 300, 4, columns});
  return args;
}

}  // namespace

TEST_CASE("a bad mask, mod or new key is refused by its field") {
  const Sizes sizes{2, 40, 300, 4, 2, 64};
  const Tensor rows = shaped(DType::bf16, {2, 3, 2, 64});
  const Tensor table = shaped(DType::fp32, {300, 32});
  const auto refused = [&](const std::function<void(ForwardArgs&)>& change) {
    ForwardArgs args = args_for(sizes, DType::bf16, at_gigabyte(1));
    change(args);
    return error_of([&] { call_of(args); }).field();
  };
  const auto mask = [&](const Mask& given) {
    return refused([&](ForwardArgs& args) { args.mask = given; });
  };
  const auto mods = [&](const Mods& given) {
    return refused([&](ForwardArgs& args) { args.mods = given; });
  };
  const auto append = [&](const NewKeys& given) {
    return refused([&](ForwardArgs& args) { args.append = given; });
  };

  const Tensor words = shaped(DType::int32, {2, 40, 2});
  const Tensor positions = shaped(DType::int32, {2, 40});
  CHECK(mask({.tree = {shaped(DType::int32, {2, 40, 1})}}) == "tree_mask.shape[2]");
  CHECK(mask({.tree = {{}, positions}}) == "tree_mask");
  CHECK(mask({.alignment = Alignment::top_left, .tree = {words, positions}}) == "tree_positions");
  CHECK(mask({.bits = {shaped(DType::uint8, {2999})}}) == "bit_mask.shape[0]");
  CHECK(mask({.prefixes = shaped(DType::int32, {2}), .bits = {shaped(DType::uint8, {3000})}}) ==
        "bit_mask_starts");
  CHECK(mask({.booleans = shaped(DType::fp32, {1, 1, 1, 300})}) == "bool_mask.dtype");
  CHECK(mask({.blocks = {shaped(DType::uint8, {1, 1, 1, 1})}}) == "block_mask.shape[3]");
  CHECK(mask({.blocks = {{}, 64, 64}}) == "block_mask");

  CHECK(mods({"score * 2"}) == "score_mod");
  CHECK(mods({"", "", {mod_input("a", 1)}}) == "mod_inputs[0]");
  for (const auto& second : {mod_input("a", 2.5), mod_input("key", 1), mod_input("b c", 1),
                             mod_input("b", std::int64_t{1} << 40)})
    CHECK(mods({"return a;", "", {mod_input("a", 1), second}}) == "mod_inputs[1]");

  CHECK(append({rows}) == "v_new");
  CHECK(append({{}, rows}) == "k_new");
  CHECK(append({.rotary = {table, table}}) == "k_new");
  CHECK(append({rows, rows, {table, shaped(DType::fp32, {300, 16})}}) == "rotary_sin.shape[1]");
  const Tensor too_short = shaped(DType::fp32, {299, 32});
  CHECK(append({rows, rows, {too_short, too_short}}) == "rotary_cos.shape[0]");
  CHECK(refused([&](ForwardArgs& args) {
          args.v = args.k;
          args.append = {rows, rows};
        }) == "v_new");
  CHECK(refused([](ForwardArgs& args) { args.lengths.seqused_k_offset = 1; }) == "seqused_k");
  CHECK(refused([](ForwardArgs& args) { args.scores = shaped(DType::fp32, {2, 4, 40, 299}); }) ==
        "scores.shape[3]");
}

TEST_CASE(
    "the order of a mod's inputs makes no new kernel, and only the name head parts the heads") {
  ForwardArgs args = args_for({});
  args.mods = {"",
               "return key < query + lookahead + heads;",
               {mod_input("lookahead", 1), mod_input("heads", 2)}};
  const Call call = call_of(args);
  std::ranges::reverse(args.mods.inputs);
  CHECK(call_of(args).spec == call.spec);
  CHECK(call.mod_values[0].number == 2);
  CHECK_FALSE(call.masks_heads_apart());
  args.mods.mask = "return key<head;";
  CHECK(call_of(args).masks_heads_apart());
}

TEST_CASE("the workspace that a query gives holds any derived block mask, and rotated queries") {
  for (const Sizes& sizes : {Sizes{1, 1, 100},
                             {3, 1 << 20, 1 << 22},
                             {1 << 19, 1, 70, 8, 8, 8},
                             {2, 2, 5000, 128, 1, 576, 512}}) {
    ForwardArgs args = args_for(sizes);
    args.mods.mask = "return key > head;";
    const Tensor table = shaped(DType::fp32, {sizes.kv_len, 4});
    args.append = {.k = shaped(DType::bf16, {sizes.batch, 1, sizes.kv_heads, sizes.head_dim}),
                   .v = shaped(DType::bf16, {sizes.batch, 1, sizes.kv_heads, sizes.v_head_dim}),
                   .rotary = {table, table}};
    const Call call = call_of(args);
    const Resolution resolution = resolve(call, {90});
    CHECK(plan_steps({call, nullptr, 144, 144}, resolution).workspace_bytes <=
          largest_workspace(call, resolution));
  }
}

TEST_CASE("a mask is evaluated once if heads share it, and the workspace has room") {
  const auto evaluates = [](const ForwardArgs& args) {
    const Call call = call_of(args);
    const Resolution resolution = resolve(call, {90});
    CHECK(plan_steps({call, nullptr, 144, 144}, resolution).workspace_bytes <=
          largest_workspace(call, resolution));
    return resolution.passes[0].evaluates_mask;
  };
  ForwardArgs args = args_for({1, 1 << 17, 1 << 17, 32, 8, 128});
  args.mods.mask = "return key > head;";
  CHECK_FALSE(evaluates(args));
  args.mods.mask = "return key > query;";
  CHECK(evaluates(args));
  args.workspace = {const_cast<char*>(at_gigabyte(9)), 2 << 20};
  CHECK_FALSE(evaluates(args));
}

TEST_CASE("a q_rope that does not go with its call is refused by its field") {
  const auto refused = [](const std::function<void(ForwardArgs&)>& change) {
    ForwardArgs args = with_q_rope(64);
    change(args);
    return error_of([&] { call_of(args); }).field();
  };
  const auto rope = [&](DType dtype, const harness::Shape& shape) {
    return refused([&](ForwardArgs& args) { args.q_rope = shaped(dtype, shape); });
  };
  CHECK(rope(DType::fp16, {2, 300, 4, 64}) == "q_rope.dtype");
  CHECK(rope(DType::bf16, {600, 4, 64}) == "q_rope.rank");
  CHECK(rope(DType::bf16, {2, 300, 1, 64}) == "q_rope.shape[2]");
  CHECK(rope(DType::bf16, {2, 300, 4, 0}) == "q_rope.shape[3]");
  CHECK(rope(DType::bf16, {2, 300, 4, 32}) == "k.shape[3]");
  CHECK(refused([](ForwardArgs& args) {
          args.append.rotary.cos = shaped(DType::fp32, {300, 32});
        }) == "rotary_cos");
  const attnjit_forward_args forward = with_q_rope(64).to_c();
  CHECK(error_of([&] { BackwardCall::checked(BackwardArgs().to_c(forward), forward); }).field() ==
        "q_rope");
}

TEST_CASE("q and q_rope are joined in the workspace unless Hopper can read them in place") {
  const auto is_joined = [](const ForwardArgs& args, Target target) {
    const Call call = call_of(args);
    const Resolution resolution = resolve(call, target);
    const Steps steps = plan_steps({call, nullptr, 132, 132}, resolution);
    CHECK((call.spec.head_dim == 192 && !resolution.obstacle));
    CHECK(std::ranges::count(list_kernels(call.spec, target), steps.list[0].traits()) == 1);
    CHECK(steps.workspace_bytes <= largest_workspace(call, resolution));
    return steps.list[0].traits().kind == KernelKind::repack;
  };
  CHECK_FALSE(is_joined(with_q_rope(64), {90}));
  CHECK(is_joined(with_q_rope(64), {80}));
  CHECK(is_joined(with_q_rope(33), {90}));
  ForwardArgs misaligned = with_q_rope(64);
  misaligned.q_rope = {at_gigabyte(1) + 2, DType::bf16, misaligned.q_rope.shape()};
  CHECK(is_joined(misaligned, {90}));
}

TEST_CASE("misaligned fp32 stays batch-invariant on simt") {
  ForwardArgs args = args_for({}, DType::fp32, at_gigabyte(1) + 4);
  args.batch_invariant = true;
  CHECK(resolve(call_of(args), {90}).traits().family() == Family::simt);
}

TEST_CASE("bad arguments of append_kv and merge_states are refused by their field") {
  const Tensor tokens(at_gigabyte(1), DType::bf16, {5, 2, 64});
  const Tensor cache(at_gigabyte(2), DType::bf16, {3, 16, 2, 64});
  const Tensor slots(at_gigabyte(3), DType::int64, {5});
  const auto append = [](const AppendArgs& args) {
    return error_of([&] { AppendCall::checked(args.to_c()).checked_tensors(); }).field();
  };
  CHECK(append({.k = tokens, .k_cache = cache}) == "slots");
  CHECK(append({.k = tokens, .v = tokens, .k_cache = cache, .slots = slots}) == "v_cache");
  CHECK(append({tokens, tokens, cache, cache, slots}) == "k_cache.data");
  CHECK(append({.k = tokens, .k_cache = cache, .slots = slots, .q = tokens}) == "rotary_cos");

  const attnjit_state state{tokens.to_c(), Tensor(at_gigabyte(4), DType::fp32, {2, 5}).to_c()};
  const auto merge = [&](const std::vector<attnjit_state>& parts) {
    return error_of([&] {
             MergeCall::checked({0, parts.data(), parts.size(), state}).checked_tensors();
           })
        .field();
  };
  CHECK(merge({}) == "part_count");
  CHECK(merge(std::vector(33, state)) == "part_count");
  CHECK(merge({state, {state.out, {}}}) == "parts[1].lse");
  CHECK(merge({{moved(tokens, at_gigabyte(1) + 16).to_c(), state.lse}}) == "merged.out.data");
}

}  // namespace attnjit::test
