// With batch_invariant, a query's bits depend on nothing but its own keys.
#include <ranges>

#include "gpu/fixture.hpp"

namespace attnjit::test {
namespace {

class Invariance : public Gpu {
 protected:
  /// The queries of the first sequence from `begin` to `end`, with the keys that they see.
  static Problem step_of(const Problem& problem, std::int64_t begin, std::int64_t end) {
    const auto rows = [](const Array& array, std::int64_t first, std::int64_t last) {
      return Array{array.dtype,
                   {1, last - first, array.shape[2], array.shape[3]},
                   {array.row(0, first, 0), array.row(0, last, 0)}};
    };
    const SequenceMask sequence = problem.sequence(0);
    const std::int64_t keys = sequence.kv_len - sequence.q_len + end;
    Problem step{rows(problem.q, begin, end), rows(problem.k, 0, keys), rows(problem.v, 0, keys),
                 problem.options};
    step.sinks = problem.sinks;
    step.descales = problem.descales;
    step.out_dtype = problem.out_dtype;
    return step;
  }

  static Answer run_on(int sms, const Runtime& runtime, const Problem& problem,
                       const Storage& storage) {
    DeviceProblem device(problem, storage);
    device.args.batch_invariant = true;
    device.args.sm_margin = driver().current_device().multiprocessors - sms;
    runtime.forward(device.args);
    return device.answer();
  }

  /// Compares with the rows of `whole` from `begin` on.
  static bool has_same_bits(const Answer& part, const Answer& whole, std::int64_t begin) {
    const std::int64_t queries = part.out.shape[1];
    const auto lse_matches = [&](std::int64_t head) {
      const float* own = &part.lse.values[head * queries];
      return std::equal(own, own + queries, &whole.lse.values[head * whole.out.shape[1] + begin]);
    };
    return std::ranges::equal(part.out.values, std::span(whole.out.row(0, begin, 0),
                                                         whole.out.row(0, begin + queries, 0))) &&
           std::ranges::all_of(std::views::iota(std::int64_t{0}, part.out.shape[2]), lse_matches);
  }

  /// One SM leaves every tile whole. More of them split the keys ever more finely.
  static void check_steps(const Problem& problem, const Storage& storage) {
    for_each_family([&](const Runtime& runtime) { check_steps(runtime, problem, storage); },
                    problem.q.dtype);
  }

  static void check_steps(const Runtime& runtime, const Problem& problem, Storage storage) {
    const std::int64_t queries = problem.sequence(0).q_len;
    const int all = driver().current_device().multiprocessors;
    storage.page_size = 16;
    const Answer whole = run_on(1, runtime, problem, storage);
    check_matches(problem, whole, 200);
    for (const auto& [count, left, sms, page_size] : {std::array{37, 3, all, 16},
                                                      {1, 0, all, 1},
                                                      {1, 20, 3, 64},
                                                      {4, 9, std::min(9, all), 16}}) {
      CAPTURE(count, left, sms);
      const std::int64_t end = queries - left;
      storage.page_size = page_size;
      const Problem step = step_of(problem, end - count, end);
      CHECK(has_same_bits(run_on(sms, runtime, step, storage), whole, end - count));
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Invariance, "prefill, a chunk of it and split decode give the same bits",
                 "[features]") {
  // The queries stand on both sides of the start of a chunk, and of four chunks.
  Problem problem = Problem::random(DType::bf16, {1, 70, 4110, 2, 1, 32}, Mask::causal());
  problem.sinks = Array::normal(DType::fp32, {2}, 1);
  check_steps(problem, {});
}

TEST_CASE_METHOD(Invariance,
                 "decode gives the same bits at whichever level of the tree it is cut") {
  const Problem problem = Problem::random(DType::bf16, {1, 1, 140'000, 2, 1, 8}, Mask::causal());
  const int all = driver().current_device().multiprocessors;
  for_each_family([&](const Runtime& runtime) {
    const Answer whole = run_on(1, runtime, problem, {});
    check_matches(problem, whole);
    for (const int sms : {2, 4, 10, 40, all}) {
      CAPTURE(sms);
      CHECK(identical(run_on(std::min(sms, all), runtime, problem, {}), whole));
    }
  });
}

TEST_CASE_METHOD(Invariance, "a whole prompt and its steps give the same bits", "[hardware]") {
  const std::int64_t head_dim = GENERATE(64, 128, 256);
  const Mask mask = GENERATE(Mask::causal(), Mask::window(1500, 0));
  Problem problem = Problem::random(DType::fp16, {1, 4110, 4110, 4, 1, head_dim}, mask);
  problem.options.scale = 0.5F;  // Peaked scores make the row max move.
  check_steps(problem, {});
}

TEST_CASE_METHOD(Invariance, "steps on a long context give the same bits in 8 bits", "[hardware]") {
  const int mode = GENERATE(0, 1, 5);
  Problem problem = Problem::random(DType::bf16, {1, 100, 16400, 4, 1}, Mask::causal());
  problem.quantise(native(modes.at(mode).on({})));
  check_steps(problem, {});
}

TEST_CASE_METHOD(Invariance, "steps give the same bits in fp32", "[fp32][hardware]") {
  check_steps(Problem::random(DType::fp32, {1, 100, 4110, 4, 1, 64}, Mask::causal()), {});
}

TEST_CASE_METHOD(Invariance, "steps of MLA give the same bits", "[hardware]") {
  Problem problem = Problem::random(DType::bf16, {1, 50, 16400, 8, 1, 576, 512}, Mask::causal());
  problem.share_values();
  Storage storage;
  storage.values_in_keys = true;
  check_steps(problem, storage);
}

TEST_CASE_METHOD(Invariance, "steps give the same bits at a head dim that needs padding") {
  check_steps(unforced_runtime(),
              Problem::random(native(DType::bf16), {1, 70, 2060, 2, 1, 20}, Mask::causal()), {});
}

TEST_CASE_METHOD(Invariance, "a request has the same bits among 63 others") {
  Problem problem = Problem::random(DType::bf16, {64, 70, 2100, 4, 1}, Mask::causal());
  for (int batch = 0; batch < 64; ++batch) {
    problem.q_lens.push_back(1 + batch * 37 % 70);
    problem.kv_lens.push_back(2100 - batch * 31);
  }
  const Problem alone = step_of(problem, 0, 1);
  Storage ragged;
  ragged.ragged_q = ragged.ragged_kv = true;
  const int all = driver().current_device().multiprocessors;
  for_each_family([&](const Runtime& runtime) {
    const Answer one = run_on(all, runtime, alone, {});
    check_matches(alone, one);
    CHECK(has_same_bits(one, run_on(all, runtime, problem, ragged), 0));
  });
}

}  // namespace attnjit::test
