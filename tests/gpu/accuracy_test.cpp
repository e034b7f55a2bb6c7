#include <cmath>
#include <random>

#include <fmt/format.h>

#include "gpu/fixture.hpp"

namespace attnjit::test {
namespace {

class RandomCases : public Gpu {
 protected:
  /// Seeded cases of one pair of head dims, over dtypes, masks, shapes, strides, scales and data.
  void check(int head_dim, int v_head_dim, int cases = 60) {
    random_.seed(head_dim * 1000 + v_head_dim);
    for (int index = 0; index < cases; ++index) {
      const Problem problem = draw_problem(pick({DType::fp16, DType::bf16}), head_dim, v_head_dim);
      const Placements placements = draw_placements(problem.sizes(), 8);
      // With few workers, each takes many tiles.
      const int margin = pick({0, driver().current_device().multiprocessors - between(1, 5)});
      CAPTURE(index, describe(problem), margin);
      for_each_family([&](const Runtime& runtime) {
        DeviceProblem device(problem, placements);
        device.args.sm_margin = margin;
        runtime.forward(device.args);
        check_matches(problem, device.answer(), 200);
      });
    }
  }

  /// The same for what only simt takes: fp32, odd dims and any strides.
  void check_irregular(int head_dim, int v_head_dim) {
    random_.seed(head_dim * 1000 + v_head_dim);
    const Runtime runtime(shared_cache());
    for (int index = 0; index < 20; ++index) {
      const Problem problem =
          draw_problem(pick({DType::fp16, DType::bf16, DType::fp32}), head_dim, v_head_dim);
      Placements placements = draw_placements(problem.sizes(), 1);
      Placement& odd = *pick({&placements.q, &placements.k, &placements.v, &placements.out});
      const int factor = pick({1, 2, -1});
      for (std::int64_t& stride : odd.strides) stride *= factor;
      CAPTURE(index, describe(problem), factor);
      check_matches(problem, run(runtime, problem, placements), 200);
    }
  }

 private:
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  int draw_length() {
    return pick({between(1, 20), between(1, 700), 64 * between(1, 9) + between(-1, 1)});
  }

  Problem draw_problem(DType dtype, int head_dim, int v_head_dim) {
    const std::int64_t kv_heads = between(1, 2);
    const Sizes sizes{between(1, 2),
                      draw_length(),
                      draw_length() + pick({0, 0, 0, 2048}),
                      kv_heads * pick({1, 1, 2, 3}),
                      kv_heads,
                      head_dim,
                      v_head_dim};
    const Mask mask = pick({Mask::none(), Mask::causal(), Mask::causal(Alignment::top_left)});
    Problem problem = Problem::random(dtype, sizes, mask, random_());
    // Large scales make the weights peaked.
    problem.scale = pick<std::optional<float>>({{}, {}, {}, 1.F, 8.F, -0.2F, 0.F});
    // Keys that grow along the sequence make the running maximum drift.
    const int drift = pick({0, 0, 1, -1});
    for (std::int64_t i = 0; drift != 0 && i < std::ssize(problem.k.values); ++i) {
      const std::int64_t key = i / (kv_heads * head_dim) % sizes.kv_len;
      const double along = static_cast<double>(key) / static_cast<double>(sizes.kv_len);
      problem.k.values[i] =
          round_to(dtype, problem.k.values[i] * (1 + 23 * (drift > 0 ? along : 1 - along)));
    }
    return problem;
  }

  Placements draw_placements(const Sizes& sizes, std::int64_t alignment) {
    const auto draw = [&](const Shape& shape) {
      const auto order = pick<std::array<int, 4>>({{0, 1, 2, 3}, {0, 2, 1, 3}, {1, 0, 2, 3}});
      Placement placement = stored_as(shape, order, alignment * between(0, 2));
      placement.offset = alignment * between(0, 3);
      return placement;
    };
    const Placement by_token{{sizes.q_len * sizes.heads, 1, sizes.heads}, 1};
    return {draw(sizes.q()), draw(sizes.k()), draw(sizes.v()), draw(sizes.out()),
            pick({Placement{}, by_token})};
  }

  static std::string describe(const Problem& problem) {
    const Sizes s = problem.sizes();
    return fmt::format("{} batch {} lengths {}/{} heads {}/{} causal {} scale {}",
                       dtype_names.of(problem.q.dtype), s.batch, s.q_len, s.kv_len, s.heads,
                       s.kv_heads, problem.mask.is_causal(), problem.scale.value_or(NAN));
  }

  std::mt19937 random_;
};

}  // namespace

TEST_CASE_METHOD(RandomCases, "random cases match at head dim 64") { check(64, 64, 120); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dim 128") { check(128, 128, 120); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dim 256") { check(256, 256); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dims 192 and 128") { check(192, 128); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dim 72") { check(72, 72); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dims 8 and 40") { check(8, 40); }
TEST_CASE_METHOD(RandomCases, "random cases match at head dims 136 and 200") { check(136, 200); }
TEST_CASE_METHOD(RandomCases, "irregular cases match at head dim 128") {
  check_irregular(128, 128);
}
TEST_CASE_METHOD(RandomCases, "irregular cases match at head dims 59 and 1") {
  check_irregular(59, 1);
}
TEST_CASE_METHOD(RandomCases, "irregular cases match at head dims 576 and 520") {
  check_irregular(576, 520);
}

TEST_CASE_METHOD(Gpu, "long sequences match on a full GPU") {
  const std::int64_t head_dim = GENERATE(64, 128);
  const Problem problem = Problem::random(DType::bf16, {2, 5000, 5000, 12, 4, head_dim},
                                          GENERATE(Mask::none(), Mask::causal()));
  for_each_family([&](const Runtime& runtime) {
    const Answer answer = run(runtime, problem);
    check_matches(problem, answer, 500);
    CHECK(std::ranges::all_of(answer.out.values, [](float value) { return std::isfinite(value); }));
  });
}

}  // namespace attnjit::test
