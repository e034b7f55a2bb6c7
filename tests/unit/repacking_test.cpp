// Which calls run on copies, and of which tensors.
#include "resolve/steps.hpp"
#include "support/helpers.hpp"
#include "support/plans.hpp"
#include "support/shapes.hpp"

namespace attnjit::test {
namespace {

/// The steps of a call that runs on copies must be among what `warm` and `query` know.
Resolution checked_resolution(const Call& call, Target target,
                              const BackwardCall* backward = nullptr) {
  Resolution resolution = backward != nullptr ? resolve(*backward, target) : resolve(call, target);
  const Steps steps = plan_steps({call, backward, 132, 132}, resolution);
  const std::vector<Traits> listed = list_kernels(call.spec, target);
  for (const Step& step : steps.list) CHECK(std::ranges::count(listed, step.traits()) == 1);
  CHECK(steps.workspace_bytes <= largest_workspace(call, resolution));
  return resolution;
}

Family family_taking(const ForwardArgs& args) {
  return family_of(checked_resolution(call_of(args), {90}).traits()).id();
}

/// Whether the call gets the kernel that reads K and V as they lie.
bool reads_loosely(const ForwardArgs& args, Target target = {90}) {
  const Traits traits = checked_resolution(call_of(args), target).traits();
  CHECK(std::ranges::count(list_kernels(listing_spec(traits), target), traits) == 1);
  return traits.family() == Family::warp && warp_plan(traits).loose.k > 0;
}

std::size_t bytes_copied(const ForwardArgs& args) {
  const Resolution resolution = checked_resolution(call_of(args), {90});
  return resolution.repacking ? resolution.repacking->bytes() - cache_line_bytes : 0;
}

Tensor misaligned(const Tensor& tensor) {
  alignas(16) static constexpr std::array<char, 16> memory{};
  return moved(tensor, &memory[2]);
}

}  // namespace

TEST_CASE("odd head dims are padded for the fast family, forward and backward") {
  const auto [target, family] =
      GENERATE(std::pair(Target{90}, Family::hopper), std::pair(Target{80}, Family::warp));
  ForwardArgs args = args_for({2, 300, 500, 4, 2, 59, 100});
  args.refuse_simt = true;
  const attnjit_forward_args c_args = args.to_c();
  const BackwardCall backward =
      BackwardCall::checked(BackwardArgs{args.out, args.q, args.k, args.v}.to_c(c_args), c_args);
  for (const Resolution& resolution : {checked_resolution(call_of(args), target),
                                       checked_resolution(backward.forward, target, &backward)}) {
    const Traits& traits = resolution.traits();
    CHECK((traits.family() == family && !resolution.obstacle));
    CHECK((traits.spec.head_dim == 64 && traits.spec.v_head_dim == 104));
    CHECK(resolution.repacking->call().score.scale == call_of(args).score.scale);
  }
  CHECK(family_taking(args_for({.head_dim = 320, .v_head_dim = 64})) == Family::hopper);
}

TEST_CASE("only the tensors that need it are copied, and repeats only once") {
  constexpr std::size_t q_bytes = std::size_t{2} * 32 * 4 * 64 * 2;
  constexpr std::size_t k_bytes = std::size_t{2} * 256 * 2 * 64 * 2;
  ForwardArgs args = args_for({2, 32, 256, 4, 2, 64});
  CHECK(bytes_copied(args) == 0);
  args.q = misaligned(args.q);
  CHECK(bytes_copied(args) == q_bytes);
  args.k = {nullptr, DType::bf16, {2, 256, 2, 64}, {0, 130, 65, 1}};
  CHECK(bytes_copied(args) == q_bytes + k_bytes / 2);
  CHECK(bytes_copied(args_for({2, 32, 256, 4, 2, 64, 57})) == q_bytes + k_bytes);
}

TEST_CASE("a cache is copied only if it is small beside Q or beside its longest sequence") {
  const auto over_cache = [](std::int64_t queries, std::int64_t capacity) {
    ForwardArgs args = args_for({1, queries, capacity, 8, 8, 100});
    CHECK(family_taking(args) == Family::hopper);  // The batch reads all of these keys.
    args.lengths.seqused_k = {nullptr, DType::int32, {1}};
    return args;
  };
  CHECK(family_taking(over_cache(1, 1 << 17)) == Family::hopper);
  CHECK(reads_loosely(over_cache(1, 1 << 18)));
  CHECK(family_taking(over_cache(1 << 17, 1 << 18)) == Family::hopper);
  CHECK(reads_loosely(over_cache(1 << 16, 1 << 18)));
  ForwardArgs args = over_cache(1, 1 << 14);
  args.lengths.max_k = 512;
  CHECK(family_taking(args) == Family::hopper);
  args.lengths.max_k = 256;
  args.refuse_simt = true;
  for (const Target target : {Target{90}, Target{80}, Target{.gfx = 0x942}})
    CHECK(reads_loosely(args, target));
  CHECK(bytes_copied(args) == std::size_t{2} * 8 * 104 * 2);  // Q and O alone.
  CHECK_THAT(error_of([&] { resolve(call_of(args), {90}, Family::hopper); }).what(),
             has("too large to copy"));

  ForwardArgs only_q = args_for({1, 1, 1 << 20, 8, 8, 64});
  only_q.lengths.seqused_k = args.lengths.seqused_k;
  only_q.q = misaligned(only_q.q);
  CHECK(family_taking(only_q) == Family::hopper);
}

TEST_CASE("a workspace that was sized with no pointers has no room for copies") {
  ForwardArgs args = args_for({2, 300, 500, 4, 2, 64});
  const bool is_cache = GENERATE(false, true);
  if (is_cache) args.lengths.seqused_k = {nullptr, DType::int32, {2}};
  const auto size_workspace = [&] {
    args.workspace = {};
    const Call call = call_of(args);
    alignas(16) static char memory;
    args.workspace = {&memory, largest_workspace(call, resolve(call, {90}))};
  };
  size_workspace();
  args.k = misaligned(args.k);
  const Resolution slow = checked_resolution(call_of(args), {90});
  CHECK(slow.traits().family() == (is_cache ? Family::warp : Family::simt));
  if (!is_cache) CHECK_THAT(slow.obstacle ? slow.obstacle->what() : "", has("no room for copies"));
  size_workspace();
  CHECK(family_taking(args) == Family::hopper);
}

TEST_CASE("a bias is copied to aligned rows where enough scores share it") {
  const auto with_bias = [](std::int64_t batch, std::int64_t keys, std::int64_t bias_batch = 1) {
    ForwardArgs args = args_for({batch, keys, keys, 16, 16, 64});
    args.bias = {nullptr, DType::bf16, {bias_batch, 16, keys, keys}};
    return args;
  };
  const auto is_staged = [](const ForwardArgs& args) {
    return hopper_plan(checked_resolution(call_of(args), {90}).traits()).stages_bias;
  };
  ForwardArgs args = with_bias(16, 1001);
  CHECK(is_staged(args));
  CHECK(bytes_copied(args) == std::size_t{2} * 16 * 1001 * 1008);
  CHECK_FALSE(checked_resolution(call_of(args), {80}).repacking);
  CHECK(is_staged(with_bias(16, 1000)));
  for (const ForwardArgs& other :
       {with_bias(16, 1000), with_bias(16, 1001, 16), with_bias(2, 101), with_bias(16, 8001)})
    CHECK(bytes_copied(other) == 0);

  SECTION("the copy ends within its room, wherever the workspace starts") {
    alignas(cache_line_bytes) static std::array<char, 32> memory;
    Repacking repacking = *resolve(call_of(args), {90}).repacking;
    repacking.place(&memory[16]);
    const View& copy = repacking.call().score.bias;
    CHECK(copy.address() + copy.end_byte <=
          reinterpret_cast<std::uintptr_t>(&memory[16]) + repacking.bytes());
  }
  SECTION("a workspace with no room for the copy does without it") {
    alignas(16) static char memory;
    args.workspace = {&memory, 1 << 20};
    CHECK_FALSE(is_staged(args));
  }
  SECTION("a batch-invariant call has one kernel, however its bias lies") {
    args.batch_invariant = true;
    CHECK(bytes_copied(args) == 0);
  }
}

TEST_CASE("a batch-invariant call keeps the family of its spec") {
  ForwardArgs args = args_for({.head_dim = 59});
  args.batch_invariant = true;
  CHECK(reads_loosely(args));
  args = args_for({.head_dim = 512});
  args.batch_invariant = true;
  CHECK(family_taking(args) == Family::hopper);
  args.v = misaligned(args.v);
  CHECK(reads_loosely(args));
  args = args_for({1, 1, 1 << 20, 8, 8, 64});
  args.batch_invariant = true;
  args.k = misaligned(args.k);
  CHECK(family_taking(args) == Family::hopper);
  args.lengths.seqused_k = {nullptr, DType::int32, {1}};
  CHECK(error_of([&] { resolve(call_of(args), {90}); }).field() == "k.data");
}

}  // namespace attnjit::test
