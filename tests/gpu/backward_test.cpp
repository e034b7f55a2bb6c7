#include "gpu/fixture.hpp"
#include "gpu/random_cases.hpp"
#include "resolve/resolve.hpp"
#include "support/mods.hpp"

namespace attnjit::test {
namespace {

bool same_bits(const Gradients& a, const Gradients& b) {
  return identical(a.d_q, b.d_q) && identical(a.d_k, b.d_k) && identical(a.d_v, b.d_v);
}

class Backward : public Gpu {
 protected:
  static Gradients differentiate(const Runtime& runtime, const DeviceProblem& device) {
    device.poison_outputs();
    device.poison_gradients();
    runtime.forward(device.args);
    runtime.backward(device.args, device.backward);
    return device.gradients();
  }

  /// Checks a call in the families that split sums, whose bits no margin may change. Returns the
  /// fewest parts that any of them took.
  static int check_split(const Problem& problem, const Upstream& upstream,
                         const Storage& storage = {}) {
    DeviceProblem device(problem, storage);
    device.add_gradients(problem, upstream, storage);
    int fewest = -1;
    const auto test = [&](const Runtime& runtime) {
      const auto family = runtime.query_backward(device.args, device.backward).family;
      if (family == Family::simt) return;
      Forced forced = Settings::gather({}).forced;
      forced.family = family;
      const int parts = resolve(backward_call_of(device), target(), forced).passes[0].sum_parts;
      fewest = fewest < 0 ? parts : std::min(fewest, parts);
      if (parts == 0) return;

      for (const bool deterministic : {false, true}) {
        device.backward.deterministic = deterministic;
        device.args.sm_margin = 0;
        const Gradients free = differentiate(runtime, device);
        device.args.sm_margin = driver().current_device().multiprocessors - 3;
        device.poison_gradients();
        runtime.backward(device.args, device.backward);
        const Gradients crowded = device.gradients();
        CHECK((identical(crowded.d_k, free.d_k) && identical(crowded.d_v, free.d_v)));
        check_matches(problem, upstream, crowded);
      }
    };
    for_each_family(test, problem.q.dtype, true);
    if (fewest < 0) skip("only simt runs here, and it splits no sums");
    return fewest;
  }

  /// Random cases whose queries are many beside their keys.
  static void check_random_splits(Spec spec, int count) {
    spec.backward = true;
    spec = native(spec);
    RandomCases cases(seed_of(spec), 600'000);
    for (int split = 0, index = 0; split < count; ++index) {
      const RandomCase drawn = cases.draw(spec, 8);
      const Sizes sizes = drawn.problem.sizes();
      if (sizes.q_len * sizes.heads <
          std::max<std::int64_t>(1200, 2 * sizes.kv_len) * sizes.kv_heads)
        continue;
      CAPTURE(config_entry(spec), index, drawn.describe());
      split += check_split(drawn.problem, Upstream::random(drawn.problem, index), drawn.storage) > 1
                   ? 1
                   : 0;
    }
  }

  /// Cases of a spec, in each family that takes it.
  static void check(Spec spec, int count, std::int64_t most_scores = 400'000) {
    spec.backward = true;
    spec = native(spec);
    const bool regular = spec.head_dim % 8 == 0;
    RandomCases cases(seed_of(spec), most_scores);
    for (int index = 0; index < count; ++index) {
      RandomCase drawn = cases.draw(spec, regular ? 8 : 1);
      if (regular) avoid_huge_fp32_scores(drawn.problem);
      const Upstream upstream = Upstream::random(drawn.problem, index, cases.one_in(3));
      DeviceProblem device(drawn.problem, drawn.storage);
      device.add_gradients(drawn.problem, upstream, drawn.storage);
      device.backward.deterministic =
          cases.one_in(2) && !spec.bias && device.backward.d_mod_inputs.empty();
      device.args.sm_margin =
          cases.pick({0, driver().current_device().multiprocessors - cases.between(1, 5)});
      CAPTURE(config_entry(spec), index, drawn.describe(), device.args.sm_margin,
              device.backward.deterministic);
      const auto test = [&](const Runtime& runtime) {
        check_matches(drawn.problem, upstream, differentiate(runtime, device));
        // In fp32 a few rows with large scores set the errors, and a small sample may have the
        // kernel's worst but not plain attention's.
        check_matches(drawn.problem, device.answer(), spec.dtype == DType::fp32 ? 3000 : 50);
      };
      if ((regular || spec.dtype != DType::fp32) &&
          std::max(spec.head_dim, spec.v_head_dim) <= 256) {
        for_each_family(test, spec.dtype, true);
      } else {
        if (regular || spec.dtype != DType::fp32) test(unforced_runtime());
        test(Runtime(shared_cache(Family::simt)));
      }
    }
  }

  /// Specs from `first` on. Each has one feature for certain, and others at random.
  static void check_features(int head_dim, int v_head_dim, int first, int specs = 3, int count = 10,
                             std::int64_t most_scores = 200'000, std::optional<DType> dtype = {}) {
    RandomCases cases(300 + first);
    for (int index = first; index < first + specs; ++index) {
      const auto has = [&](int feature) { return index % 11 == feature || cases.one_in(9); };
      Spec spec{.dtype = dtype.value_or(cases.pick({DType::fp16, DType::bf16})),
                .head_dim = head_dim,
                .v_head_dim = v_head_dim,
                .mask = static_cast<MaskKind>(index % 4),
                .layout = index % 3 == 0 ? Layout::dense : Layout::ragged,
                .softcap = has(0),
                .alibi = has(1),
                .sinks = has(2),
                .tree_mask = has(3),
                .bit_mask = has(4),
                .bool_mask = has(5),
                .dropout = has(6),
                .backward = true};
      if (has(7)) spec.bias = cases.pick({spec.dtype, DType::fp32});
      if (has(8)) add_mask_mod(spec);
      if (has(9)) add_score_mod(spec);
      spec.block_mask = has(10) && !spec.has_element_mask();
      check(spec, count, most_scores);
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Backward, "gradients match with each matrix instruction", "[instructions]") {
  check({.dtype = DType::bf16,
         .head_dim = 24,
         .v_head_dim = 40,
         .mask = MaskKind::causal,
         .layout = Layout::ragged,
         .dropout = true},
        3, 20'000);
}

TEST_CASE_METHOD(Backward, "a mod's inputs get their gradients", "[features]") {
  Spec spec{DType::bf16, 128, 128, MaskKind::causal, Layout::ragged};
  add_learned_mod(spec);
  check(spec, 4, 40'000);
}

TEST_CASE_METHOD(Backward, "a mod's inputs get their gradients beside other features") {
  Spec spec{DType::fp16, 256, 256};
  spec.softcap = spec.alibi = spec.tree_mask = spec.dropout = true;
  spec.bias = DType::fp32;
  add_learned_mod(spec);
  check(spec, 3, 30'000);
}

TEST_CASE_METHOD(Backward, "random gradients match with bidirectional ranges") {
  check(with_ranges({DType::bf16, 64, 64, MaskKind::causal}), 15);
  check(with_ranges({DType::fp16, 128, 128, MaskKind::window, Layout::ragged}), 15);
  check(with_ranges({DType::bf16, 256, 256, MaskKind::prefix}), 10, 200'000);
}

TEST_CASE_METHOD(Backward, "a few random gradients of every kind match", "[features]") {
  check_features(16, 8, 5, 5, 3, 30'000);
  check({.dtype = DType::fp32,
         .head_dim = 135,
         .v_head_dim = 5,
         .mask = MaskKind::prefix,
         .layout = Layout::ragged,
         .softcap = true,
         .alibi = true,
         .sinks = true,
         .bias = DType::fp32},
        2, 10'000);
}

// Separate cases, so that they run in parallel.
TEST_CASE_METHOD(Backward, "random plain gradients match at head dims up to 64") {
  check({DType::bf16, 64, 64, MaskKind::none}, 12);
  check({DType::fp16, 64, 64, MaskKind::causal, Layout::ragged}, 12);
  check({DType::bf16, 40, 56, MaskKind::window}, 12);
}

TEST_CASE_METHOD(Backward, "random plain gradients match at head dims up to 128") {
  check({DType::bf16, 128, 128, MaskKind::causal}, 12);
  check({DType::fp16, 72, 72, MaskKind::window, Layout::ragged}, 12);
  check({DType::bf16, 64, 128, MaskKind::prefix, Layout::ragged}, 12);
}

TEST_CASE_METHOD(Backward, "random plain gradients match at head dims up to 256") {
  check({DType::bf16, 256, 256, MaskKind::causal}, 8);
  check({DType::fp16, 192, 128, MaskKind::causal, Layout::ragged}, 8);
  check({DType::bf16, 8, 200, MaskKind::none}, 8);
}

TEST_CASE_METHOD(Backward, "gradients of long sequences match", "[hardware]") {
  const Mask mask = GENERATE(Mask::causal(), Mask{.window_left = 1500, .chunk = 2100});
  Problem problem = Problem::random(native(DType::bf16), {2, 3000, 3100, 1, 1, 128}, mask);
  Storage storage;
  if (mask.is_causal) {
    problem.q_lens = {3000, 2431};
    problem.kv_lens = {2900, 3100};
    storage.ragged_q = storage.ragged_kv = true;
  }
  const Upstream upstream = Upstream::random(problem, 1);
  DeviceProblem device(problem, storage);
  device.add_gradients(problem, upstream, storage);
  check_matches(problem, upstream, differentiate(unforced_runtime(), device));
}

TEST_CASE_METHOD(Backward, "random gradients match at head dims up to 512") {
  check({DType::bf16, 512, 512, MaskKind::causal}, 4, 50'000);
  check_features(384, 264, 6, 1, 3, 50'000);
}

TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 64, set 1") {
  check_features(64, 64, 0);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 64, set 2") {
  check_features(64, 64, 3);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 32") {
  check_features(32, 32, 6);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 128, set 1") {
  check_features(128, 128, 9);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 128, set 2") {
  check_features(128, 128, 12);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 96") {
  check_features(96, 96, 15);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dims 192 and 128") {
  check_features(192, 128, 18);
}
TEST_CASE_METHOD(Backward, "gradients of random features match at head dim 256") {
  check_features(256, 256, 21);
}

TEST_CASE_METHOD(Backward, "random plain gradients match in fp32", "[fp32]") {
  check({DType::fp32, 64, 64, MaskKind::causal}, 10);
  check({DType::fp32, 128, 128, MaskKind::none, Layout::ragged}, 8);
}
TEST_CASE_METHOD(Backward, "random gradients match in fp32 with wide heads", "[fp32]") {
  check({DType::fp32, 256, 192, MaskKind::window}, 4, 100'000);
  check({DType::fp32, 512, 512, MaskKind::causal}, 3, 50'000);
}
TEST_CASE_METHOD(Backward, "gradients of random features match in fp32 with wide heads", "[fp32]") {
  check_features(320, 264, 6, 2, 4, 60'000, DType::fp32);
  check_features(456, 512, 9, 1, 4, 40'000, DType::fp32);
}
TEST_CASE_METHOD(Backward, "gradients of random features match in fp32, set 1", "[fp32]") {
  check_features(64, 64, 0, 4, 6, 100'000, DType::fp32);
}
TEST_CASE_METHOD(Backward, "gradients of random features match in fp32, set 2", "[fp32]") {
  check_features(32, 32, 4, 4, 6, 100'000, DType::fp32);
}
TEST_CASE_METHOD(Backward, "gradients of random features match in fp32, set 3", "[fp32]") {
  check_features(24, 72, 8, 3, 6, 100'000, DType::fp32);
}
TEST_CASE_METHOD(Backward, "random gradients match in fp32 where sums are split", "[fp32]") {
  check_random_splits({DType::fp32, 40, 64, MaskKind::causal}, 2);
}

TEST_CASE_METHOD(Backward, "random irregular gradients match", "[fp32]") {
  check({DType::fp32, 62, 64, MaskKind::causal}, 10);
  check({DType::bf16, 59, 1, MaskKind::window, Layout::ragged}, 10);
  check({DType::fp16, 100, 36, MaskKind::causal}, 6);
  check({DType::fp16, 321, 130, MaskKind::none}, 5, 50'000);
}

TEST_CASE_METHOD(Backward, "gradients match where CTAs share a block of keys", "[features]") {
  Problem problem =
      Problem::random(native(DType::bf16), {2, 330, 330, 5, 1, 24, 40}, Mask::causal());
  problem.q_lens = {330, 20};
  problem.kv_lens = {300, 140};
  Storage storage;
  storage.ragged_q = storage.ragged_kv = true;
  storage.slack = 3;
  CHECK(check_split(problem, Upstream::random(problem, 0), storage) > 1);
}

TEST_CASE_METHOD(Backward, "random plain gradients match where sums are split") {
  check_random_splits({DType::bf16, 128, 128, MaskKind::causal}, 3);
  check_random_splits({DType::fp16, 64, 64, MaskKind::none, Layout::ragged}, 3);
  check_random_splits({DType::bf16, 192, 72, MaskKind::window}, 2);
  check_random_splits({DType::bf16, 256, 256, MaskKind::prefix, Layout::ragged}, 2);
}

TEST_CASE_METHOD(Backward, "gradients of random features match where sums are split") {
  check_random_splits({.head_dim = 40,
                       .v_head_dim = 24,
                       .mask = MaskKind::causal,
                       .layout = Layout::ragged,
                       .bool_mask = true,
                       .dropout = true},
                      4);
}

TEST_CASE_METHOD(Backward, "gradients match where a sum goes in stretches") {
  // The cache is so long that the workspace has no room for a second part.
  Problem problem = Problem::random(DType::fp16, {1, 600, 24'000, 64, 1, 8, 8});
  problem.kv_lens = {9};
  CHECK(check_split(problem, Upstream::random(problem, 0)) == 1);
}

TEST_CASE_METHOD(Backward, "a long sum of one sign does not shrink", "[hardware]") {
  // With one key, dV is the sum of dO. The cache leaves no room for a second part.
  constexpr int columns = 8;
  Problem problem = Problem::random(DType::fp16, {1, 16'384, 600'000, 64, 1, columns, columns});
  problem.kv_lens = {1};
  Upstream upstream = Upstream::random(problem, 0);
  std::array<double, columns> sums{};
  for (std::size_t index = 0; float& value : upstream.d_out.values) {
    value = round_to(DType::fp16, std::abs(value) / 64);
    sums.at(index++ % columns) += value;
  }
  DeviceProblem device(problem);
  device.add_gradients(problem, upstream);
  const Array d_v = differentiate(Runtime(shared_cache()), device).d_v;
  for (int column = 0; column < columns; ++column) {
    CAPTURE(d_v.values[column], sums.at(column));
    CHECK(std::abs(d_v.values[column] - sums.at(column)) <=
          unit_in_last_place(DType::fp16, sums.at(column)));
  }
}

TEST_CASE_METHOD(Backward, "many short sequences keep to a workspace that follows their tokens") {
  Problem problem = Problem::random(native(DType::bf16), {150, 9, 9, 4, 2, 24, 40}, Mask::causal());
  for (int index = 0; index < 150; ++index) problem.q_lens.push_back(1 + index * 7 % 9);
  problem.kv_lens = problem.q_lens;
  const Upstream upstream = Upstream::random(problem, 0);
  Storage storage;
  storage.ragged_q = storage.ragged_kv = true;
  DeviceProblem device(problem, storage);
  device.add_gradients(problem, upstream, storage);
  const Runtime runtime = unforced_runtime();
  runtime.forward(device.args);
  const DeviceBuffer workspace(
      runtime.query_backward(device.args, device.backward).workspace_bytes);
  CHECK(workspace.size() <= 16 << 20);
  workspace.poison();
  device.args.workspace = {workspace.data(), workspace.size()};
  runtime.backward(device.args, device.backward);
  check_matches(problem, upstream, device.gradients());
}

TEST_CASE_METHOD(Backward, "with no keys or no queries, every gradient is 0") {
  const Sizes sizes = GENERATE(Sizes{2, 5, 0, 2, 1, 16, 8}, Sizes{2, 0, 5, 2, 1, 16, 8});
  Problem problem = Problem::random(native(DType::bf16), sizes);
  problem.sinks = Array::normal(DType::fp32, {2}, 0);
  DeviceProblem device(problem);
  device.add_gradients(problem, Upstream::random(problem, 0));
  const Gradients gradients = differentiate(Runtime(shared_cache()), device);
  for (const Array& array :
       {gradients.d_q, gradients.d_k, gradients.d_v, gradients.d_sinks.value()})
    CHECK(std::ranges::count(array.values, 0) == std::ssize(array.values));
}

TEST_CASE_METHOD(Backward, "the padding of a batch of no sequences gets gradients of 0") {
  const Problem problem =
      Problem::random(native(DType::bf16), {1, 70, 70, 2, 1, GENERATE(128, 256)});
  Storage storage{};
  storage.ragged_q = storage.ragged_kv = true;
  DeviceProblem device(problem, storage);
  device.add_gradients(problem, Upstream::random(problem, 0), storage);
  for (Tensor* starts : {&device.args.lengths.cu_seqlens_q, &device.args.lengths.cu_seqlens_k})
    *starts = {starts->data(), DType::int32, {1}};
  const Gradients gradients = differentiate(Runtime(shared_cache()), device);
  for (const Array& array : {gradients.d_q, gradients.d_k, gradients.d_v})
    CHECK(std::ranges::count(array.values, 0) == std::ssize(array.values));
}

TEST_CASE_METHOD(Backward, "a row wholly under a huge bias gives the gradients of a hidden one") {
  Problem problem = Problem::random(native(DType::bf16), {1, 9, 70, 2, 1, 16, 8});
  const auto gradients_under = [&](float bias) {
    problem.bias = Array::filled(DType::fp32, {1, 1, 9, 70}, 0);
    std::fill_n(problem.bias->values.begin(), 100, bias);
    DeviceProblem device(problem);
    device.add_gradients(problem, Upstream::random(problem, 0));
    return differentiate(Runtime(shared_cache()), device);
  };
  const Gradients hidden = gradients_under(-HUGE_VALF);
  for (const float bias : {-1e9F, -1e30F, std::numeric_limits<float>::lowest()}) {
    const Gradients got = gradients_under(bias);
    CAPTURE(bias);
    CHECK(largest_difference(got.d_q, hidden.d_q) == 0);
    CHECK(largest_difference(got.d_k, hidden.d_k) == 0);
    CHECK(largest_difference(got.d_v, hidden.d_v) == 0);
  }
}

TEST_CASE_METHOD(Backward, "rows before the first sequence get gradients of 0") {
  const Problem problem = Problem::random(native(DType::bf16), {2, 9, 70, 2, 1, 16, 8});
  Storage storage{};
  storage.ragged_q = storage.ragged_kv = true;
  DeviceProblem device(problem, storage);
  device.add_gradients(problem, Upstream::random(problem, 0), storage);
  const Runtime runtime(shared_cache());
  Gradients expected = differentiate(runtime, device);
  for (Tensor* starts : {&device.args.lengths.cu_seqlens_q, &device.args.lengths.cu_seqlens_k})
    *starts = {static_cast<const int*>(starts->data()) + 1, DType::int32, {2}};
  for (Array* array : {&expected.d_q, &expected.d_k, &expected.d_v})
    std::fill_n(array->values.begin(), array->values.size() / 2, 0);
  CHECK(same_bits(differentiate(runtime, device), expected));
}

TEST_CASE_METHOD(Backward, "deterministic gradients repeat on a full GPU", "[hardware]") {
  const std::int64_t head_dim = GENERATE(64, 128, 256);
  const Mask mask = head_dim == 128
                        ? Mask{.is_causal = true, .window_left = 500, .sink_tokens = 130}
                        : Mask{.is_causal = head_dim == 256};
  // With one KV head, CTAs share the blocks of keys.
  const std::int64_t kv_heads = GENERATE(4, 1);
  const Problem problem =
      Problem::random(native(DType::bf16), {2, 1500, 1700, 8, kv_heads, head_dim}, mask);
  DeviceProblem device(problem);
  device.add_gradients(problem, Upstream::random(problem, 0));
  const Runtime runtime(shared_cache());
  const Gradients free = differentiate(runtime, device);
  device.backward.deterministic = true;
  const Gradients first = differentiate(runtime, device);
  CHECK(largest_difference(first.d_q, free.d_q) <= 0x1p-5);
  for (const int margin : {0, 1, driver().current_device().multiprocessors - 3}) {
    device.args.sm_margin = margin;
    runtime.backward(device.args, device.backward);
    CHECK(same_bits(device.gradients(), first));
  }
}

}  // namespace attnjit::test
