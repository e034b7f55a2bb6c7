// Hopper's loop for long FP8 prefill, with exact exponentials and with linear codes.
#include <numbers>

#include "gpu/fixture.hpp"
#include "resolve/resolve.hpp"
#include "support/eight_bit.hpp"
#include "support/plans.hpp"

namespace attnjit::test {
namespace {

/// Whether the codes are linear, and the head dim. In FP8, exact exponentials take wide heads.
constexpr std::array<std::pair<bool, std::int64_t>, 3> loops{
    {{true, 128}, {true, 256}, {false, 256}}};

class LongFp8 : public Gpu {
 protected:
  LongFp8() {
    if (!target().is_hopper()) skip("the GPU is no Hopper");
  }

  static constexpr Mask causal{.is_causal = true};
  static constexpr Mode in_e4m3 = modes[0];
  static constexpr Mode int8_scores = modes[6];

  static Storage both_ragged() {
    Storage storage;
    storage.ragged_q = storage.ragged_kv = true;
    return storage;
  }

  /// Gives Q and K descales that differ from block to block. One of them is negative.
  static void vary_descales(Problem& problem, int k_block) {
    const auto vary = [](std::optional<Array>& descale, std::int64_t rows, int block) {
      const std::int64_t blocks = (rows + block - 1) / block;
      descale = Array::filled(DType::fp32, {1, 1, blocks}, descale.value().values[0]);
      for (std::int64_t i = 0; i < blocks; ++i)
        descale->values[i] *= i == 3 ? -1.F : 1 + static_cast<float>(i % 3) / 4;
    };
    vary(problem.descales.q, problem.sizes().q_len, problem.descales.q_block = 24);
    vary(problem.descales.k, problem.sizes().kv_len, problem.descales.k_block = k_block);
  }

  /// Adds lift(key) to every score, through the first column.
  template <class Lift>
  static void lift_scores(Problem& problem, Lift lift) {
    const Sizes sizes = problem.sizes();
    for (std::size_t i = 0; i < problem.q.values.size(); i += sizes.head_dim)
      problem.q.values[i] = 8;
    for (std::size_t i = 0; i < problem.k.values.size(); i += sizes.head_dim) {
      const auto key =
          static_cast<std::int64_t>(i) / sizes.head_dim / sizes.kv_heads % sizes.kv_len;
      problem.k.values[i] =
          static_cast<float>(lift(static_cast<double>(key)) / 8.0 / problem.effective_scale());
    }
  }

  /// With exact exponentials the loop gives no LSE, so that comes from a call of its own.
  Answer answer_of(const Problem& problem, const Storage& storage = {}) const {
    const DeviceProblem device(problem, storage);
    const DeviceProblem spare(problem, storage);
    ForwardArgs args = device.args;
    if (!args.fast_softmax) {
      ForwardArgs for_lse = args;
      for_lse.out = spare.args.out;
      runtime_.forward(for_lse);
      args.lse = {};
    }
    REQUIRE(hopper_plan(resolve(call_of(args), target()).traits()).transposed_first);
    runtime_.forward(args);
    return device.answer();
  }

  void check(const Problem& problem, const Storage& storage = {}) const {
    check_matches(problem, answer_of(problem, storage), 100);
  }

 private:
  Runtime runtime_{shared_cache(Family::hopper)};
};

}  // namespace

TEST_CASE_METHOD(LongFp8, "long FP8 prefill matches with exact exponentials", "[hopper]") {
  Problem problem = Problem::random(DType::bf16, {1, 270, 2100, 6, 1, 32, 144}, causal);
  problem.options.scale = 0.5F;  // Some blocks then outgrow their reference.
  problem.quantise(in_e4m3.on({}));
  check(problem);
}

TEST_CASE_METHOD(LongFp8, "exact exponentials serve int8 scores at narrow heads too") {
  const auto [head_dim, k_block] =
      GENERATE(std::pair(64, 128), std::pair(128, 128), std::pair(128, 64));
  const float scale = GENERATE(0.1F, -0.4F);
  CAPTURE(head_dim, k_block, scale);
  Problem problem = Problem::random(DType::bf16, {1, 300, 2200, 8, 1, head_dim}, causal);
  problem.options.scale = scale;
  problem.quantise(int8_scores.on({}));
  vary_descales(problem, k_block);
  check(problem);
}

TEST_CASE_METHOD(LongFp8, "long FP8 prefill matches with linear codes", "[hopper]") {
  Problem ragged = Problem::random(DType::bf16, {3, 300, 1300, 11, 1, 32}, causal);
  ragged.q_lens = {300, 20, 100};
  ragged.kv_lens = {1300, 0, 300};
  ragged.options.fast_softmax = true;
  ragged.quantise(int8_scores.on({}));
  // A descale of K serves one block, several, or a part of one.
  vary_descales(ragged, GENERATE(128, 256, 48));
  check(ragged, both_ragged());
}

TEST_CASE_METHOD(LongFp8, "linear codes keep a score that is just above a huge reference",
                 "[hopper]") {
  // In base 2, one key scores 2^24. Another, which is visited later, scores 4 more.
  Problem problem = Problem::random(DType::bf16, {1, 32, 768, 64, 1, 32}, causal);
  problem.q_lens = {32};
  problem.kv_lens = {768};
  problem.options.fast_softmax = true;
  problem.options.scale = std::numbers::ln2_v<float>;
  problem.quantise(int8_scores.on({}));
  for (Array* array : {&problem.k, &problem.v}) std::ranges::fill(array->values, 0);
  std::ranges::fill(problem.q.values, 1);
  *problem.k.row(0, 400, 0) = *problem.k.row(0, 300, 0) = 1;
  std::fill_n(problem.v.row(0, 300, 0), 32, 1);
  problem.descales = {.q = Array::filled(DType::fp32, {1, 1, 1}, 1),
                      .k = Array::filled(DType::fp32, {1, 1, 6}, 0x1p24F),
                      .v = Array::filled(DType::fp32, {1, 1, 1}, 1),
                      .k_block = 128};
  problem.descales.k.value().values[2] += 4;
  const auto [least, most] = std::ranges::minmax(answer_of(problem, both_ragged()).out.values);
  CHECK(std::abs(least - 16. / 17) < 0.01);
  CHECK(std::abs(most - 16. / 17) < 0.01);
}

TEST_CASE_METHOD(LongFp8, "long FP8 prefill matches on scores of every shape") {
  const auto [is_linear, head_dim] = GENERATE(from_range(loops));
  const std::string shape =
      GENERATE("normal", "peaked", "rising", "falling", "sink", "self", "huge");
  CAPTURE(is_linear, head_dim, shape);
  constexpr std::int64_t keys = 4200;
  Problem problem = Problem::random(DType::bf16, {1, 540, keys, 8, 2, head_dim}, causal);
  problem.options.fast_softmax = is_linear;
  if (shape == "peaked") problem.options.scale = -0.4F;
  if (shape == "huge") problem.options.scale = 1e9F;
  if (shape == "rising") lift_scores(problem, [](double key) { return key / 20.0; });
  if (shape == "falling") lift_scores(problem, [](double key) { return -key / 20.0; });
  if (shape == "sink") lift_scores(problem, [](double key) { return key == 0 ? 9 : 0; });
  if (shape == "self") lift_scores(problem, [](double key) { return key == 3980 ? 11 : 0; });
  // Only exact products leave no doubt which of a row's huge scores is the largest.
  const Mode exact_scores{DType::int8, DType::int8, e4m3, DType::bf16};
  problem.quantise((shape == "huge" ? exact_scores : in_e4m3).on({}));
  check(problem);
}

TEST_CASE_METHOD(LongFp8, "long FP8 prefill matches in each mode, and with each feature it takes") {
  const auto [mode, head_dim, v_head_dim, k_block] =
      GENERATE(std::tuple(4, 64, 64, 0), std::tuple(6, 128, 128, 128), std::tuple(6, 128, 128, 64),
               std::tuple(7, 192, 128, 0), std::tuple(0, 80, 176, 0));
  CAPTURE(mode, head_dim, k_block);
  const bool is_narrow = v_head_dim <= 128;
  // More queries than keys leave the first rows with none.
  Problem problem = Problem::random(DType::bf16, {2, 2500, 2300, 4, 2, head_dim, v_head_dim},
                                    head_dim == 64 ? Mask::window(1900, 30) : causal);
  problem.options.fast_softmax = is_narrow;
  if (head_dim == 64) problem.options.softcap = 4;
  if (head_dim == 192) problem.sinks = Array::normal(DType::fp32, {4}, 3);
  Storage storage;
  if (is_narrow && k_block != 64) {
    problem.q_lens = {2500, 2111};
    problem.kv_lens = {2300, 2049};
    storage = both_ragged();
  }
  problem.quantise(modes[mode].on({}));
  if (k_block > 0) vary_descales(problem, k_block);
  check(problem, storage);
}

TEST_CASE_METHOD(LongFp8, "long FP8 prefill matches with each kind and sign of descale") {
  const auto [mode, head_dim, k_block] =
      GENERATE(std::tuple(0, 64, 0), std::tuple(6, 64, 0), std::tuple(6, 128, 128));
  const float sign = GENERATE(1.F, -1.F);
  CAPTURE(mode, head_dim, sign);
  Problem problem = Problem::random(DType::bf16, {1, 300, 1700, 16, 2, head_dim},
                                    head_dim == 64 ? Mask::window(1400, 30) : Mask{});
  problem.options.fast_softmax = true;
  problem.quantise(modes[mode].on({}));
  // Q may have blocks where K has one descale.
  if (modes[mode].block_descales) vary_descales(problem, k_block > 0 ? k_block : 1700);
  problem.descales.k_block = k_block;
  problem.descales.k.value().values[0] *= sign;
  problem.descales.as_numbers = sign > 0;
  check(problem);
}

TEST_CASE_METHOD(LongFp8, "the error of long FP8 prefill does not grow with the length",
                 "[hardware]") {
  const auto [is_linear, head_dim] = GENERATE(from_range(loops));
  const bool has_spike = GENERATE(false, true);
  std::vector<double> errors;
  for (const std::int64_t keys : {2048, 65536}) {
    Problem problem = Problem::random(DType::bf16, {1, 130, keys, 64, 1, head_dim});
    problem.options.fast_softmax = is_linear;
    for (float& value : problem.v.values) value = 1 + value / 8;
    if (has_spike) {
      // The last key is visited first. It holds the same share of the weight at each length.
      const double lift = std::log(static_cast<double>(keys));
      lift_scores(problem,
                  [&](double key) { return key == static_cast<double>(keys - 1) ? lift : 0; });
      std::fill_n(problem.v.row(0, keys - 1, 0), head_dim, 0);
    }
    problem.quantise(Mode{e4m3, e4m3, e4m3, DType::fp16}.on({}));
    errors.push_back(judge(problem, answer_of(problem), 8).error);
  }
  CAPTURE(is_linear, head_dim, has_spike, errors);
  // A spike's own stretch may be flushed, which is half of the shortest row.
  CHECK(errors[1] <= (has_spike ? 0.03 : errors[0] + 0x1p-8));
  if (!has_spike) CHECK(errors[0] < 0.015);
}

}  // namespace attnjit::test
