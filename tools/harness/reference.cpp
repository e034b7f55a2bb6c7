#include "harness/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

#include <fmt/format.h>

#include "harness/dot_product.hpp"

namespace attnjit::harness {
namespace {

struct Row {
  std::vector<double> out;
  double lse = -HUGE_VAL;
  double max_score = -HUGE_VAL;
  double score_slack = 0;  ///< How far an FP8 product or a rounded K may move a score,
  double out_slack = 0;    ///< and FP8 products and weights the output.
  double lse_slack = 0;    ///< Linear codes move the LSE too.
};

/// Hopper's FP8 sums are cut to 14 bits at each step. This share of the terms' magnitudes covers
/// it.
constexpr double fp8_score_slack = 0x1p-10;
constexpr double fp8_output_slack = 0x1p-7;
constexpr double fp8_weight_rounding = 0x1p-4;

/// A linear code is this far from its weight at most, and loses one that is so small beside the
/// row's largest.
constexpr double linear_code_rounding = 0.08;
constexpr double linear_code_floor = 0x1p-10;

/// The coarsest float that the products may pass through.
DType working_dtype(const Problem& problem) {
  if (is_float(problem.q.dtype)) return problem.q.dtype;
  return problem.v.dtype == DType::bf16 || problem.out_dtype == DType::bf16 ? DType::bf16
                                                                            : DType::fp16;
}

/// How far q.k may move if K is rounded to the dtype of Q. The errors add up as a random walk does.
double key_rounding(const Problem& problem, const float* q, const float* k) {
  double squares = 0;
  for (std::int64_t i = 0; i < problem.q.shape[3]; ++i) squares += std::pow(double{q[i]} * k[i], 2);
  return 1.5 * unit_in_last_place(problem.q.dtype, 1) * std::sqrt(squares);
}

/// `weights` are those of `keys`, and add up to at most 1.
void add_output_slack(const Problem& problem, RowIndex kv, std::span<const std::int64_t> keys,
                      std::span<const double> weights, double descale, Row& row) {
  const bool is_linear = problem.options.fast_softmax;
  const double floor = is_linear ? linear_code_floor * std::ranges::max(weights) : 0;
  const auto lost = [&](double weight) { return weight < floor ? weight : 0; };
  const double all_lost =
      std::transform_reduce(weights.begin(), weights.end(), 0.0, std::plus(), lost);
  if (is_linear) row.lse_slack = -std::log((1 - linear_code_rounding) * (1 - all_lost));
  for (std::size_t column = 0; column < row.out.size(); ++column) {
    double loss = 0;
    double sum = 0;
    double squares = 0;
    double spread = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const double value = descale * problem.v.row(kv.batch, keys[i], kv.head)[column];
      sum += weights[i] * std::abs(value);
      squares += weights[i] * value * weights[i] * value;
      spread += weights[i] * std::abs(value - row.out[column]);
      loss += lost(weights[i]) * std::abs(value - row.out[column]);
    }
    // The weights' errors are independent, so they add up as a random walk does.
    const double rounding = (is_linear ? linear_code_rounding : fp8_weight_rounding) *
                            std::min(sum, 3 * std::sqrt(squares));
    const double of_product =
        is_fp8(problem.v.dtype) ? rounding + loss + fp8_output_slack * sum : 0;
    row.out_slack = std::max(row.out_slack, of_product + std::min(row.score_slack, 1.0) * spread);
  }
}

/// Rounds each weight as a share of the largest so far. Blocks of 128 keys come last first, as in
/// FlashAttention.
void round_under_running_max(DType dtype, std::span<const std::int64_t> keys,
                             std::span<double> weights) {
  double largest = std::numeric_limits<double>::min();
  for (std::size_t end = keys.size(), begin = 0; end > 0; end = begin) {
    begin = std::ranges::lower_bound(keys, keys[end - 1] / 128 * 128) - keys.begin();
    const std::span block = weights.subspan(begin, end - begin);
    largest = std::max(largest, std::ranges::max(block));
    for (double& weight : block) weight = round_to(dtype, weight / largest) * largest;
  }
}

/// One row of attention. Sums are kept in `Sum`; scores, weights and outputs pass through `round`.
template <class Sum, class Round = std::identity>
Row attend(const Problem& problem, const Sizes& sizes, RowIndex at, Round round = {},
           bool fused = false) {
  const SequenceMask sequence = problem.sequence(at.batch);
  const std::int64_t kv_head = at.head / (sizes.heads / sizes.kv_heads);
  const HostDescales& descales = problem.descales;
  const double row_scale =
      problem.effective_scale() * descale_at(descales.q, at, sizes.heads, descales.q_block);
  const double v_descale = descale_at(descales.v, {at.batch, 0, kv_head}, sizes.kv_heads);
  const bool finds_slack = std::is_same_v<Sum, double> && is_quantised(problem.q.dtype);
  Row row{std::vector<double>(sizes.v_head_dim)};
  const float* q = problem.q.row(at.batch, at.query, at.head);

  const std::vector<std::int64_t> keys = problem.seen_keys(at);
  std::vector<double> scores;
  for (const std::int64_t key : keys) {
    const float* k = problem.k.row(at.batch, key, kv_head);
    const Sum dot = dot_product<Sum>(q, k, sizes.head_dim);
    const double scale = row_scale * descale_at(descales.k, {at.batch, key, kv_head},
                                                sizes.kv_heads, descales.k_block);
    if (finds_slack && is_fp8(problem.q.dtype)) {
      double terms = 0;
      for (std::int64_t i = 0; i < sizes.head_dim; ++i) terms += std::abs(q[i] * k[i]);
      row.score_slack = std::max(row.score_slack, fp8_score_slack * std::abs(scale) * terms);
    }
    if (problem.format.has_fine_scales())
      row.score_slack = std::max(row.score_slack, std::abs(scale) * key_rounding(problem, q, k));
    scores.push_back(round(problem.score(at, key, scale * dot).value));
  }
  if (!scores.empty()) row.max_score = std::ranges::max(scores);
  if (problem.sinks && at.query < sequence.q_len) scores.push_back(problem.sinks->values[at.head]);

  const double row_max = scores.empty() ? -HUGE_VAL : std::ranges::max(scores);
  if (row_max == -HUGE_VAL) return row;
  Sum total = 0;
  for (double& score : scores) {
    score = std::exp(score - row_max);
    total += static_cast<Sum>(score);
  }
  if (fused) round_under_running_max(working_dtype(problem), keys, scores);

  std::vector<Sum> sums(sizes.v_head_dim);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const Sum weight = round((scores[index] /= total) * problem.dropout_factor(at, keys[index]));
    const float* v = problem.v.row(at.batch, keys[index], kv_head);
    for (std::int64_t i = 0; i < sizes.v_head_dim; ++i) sums[i] += weight * v[i];
  }
  row.lse = row_max + std::log(double{total});
  std::ranges::transform(sums, row.out.begin(), [&](Sum sum) { return round(sum * v_descale); });
  if (finds_slack) add_output_slack(problem, {at.batch, 0, kv_head}, keys, scores, v_descale, row);
  return row;
}

/// Plain attention would first round codes times scales to the dtype of Q, if that changes any.
std::optional<Problem> with_rounded_cache(const Problem& problem) {
  if (!problem.format.has_fine_scales()) return std::nullopt;
  Problem result = problem;
  for (Array* array : {&result.k, &result.v}) {
    for (float& value : array->values) value = round_to(problem.q.dtype, value);
  }
  return result;
}

/// How far an LSE or a score may be from its value.
double log_tolerance(double value, double slack) { return 1e-3 + 1e-5 * std::abs(value) + slack; }

/// What the rows that were compared say of a head's largest score.
struct MaxScore {
  double value = -HUGE_VAL;
  double slack = 0;

  void add(const Row& row) {
    value = std::max(value, row.max_score);
    slack = std::max(slack, row.score_slack);
  }

  /// A sample of the rows gives only a bound from below.
  bool allows(double got, bool from_all_rows) const {
    if (got == value || (!from_all_rows && got > value)) return true;
    return std::isfinite(value) && distance(got, value) <= log_tolerance(value, slack);
  }
};

std::vector<double> whole_output(const Problem& problem, bool fused) {
  const Sizes sizes = problem.sizes();
  std::vector<double> out;
  for (std::int64_t batch = 0; batch < sizes.batch; ++batch) {
    for (std::int64_t query = 0; query < sizes.q_len; ++query) {
      for (std::int64_t head = 0; head < sizes.heads; ++head) {
        const Row row = attend<double>(problem, sizes, {batch, query, head}, {}, fused);
        out.insert(out.end(), row.out.begin(), row.out.end());
      }
    }
  }
  return out;
}

}  // namespace

std::string Verdict::text() const {
  std::string text =
      fmt::format("largest error {:.3g}, allowed {:.3g}, over {} rows", error, allowed, rows);
  if (unexplained < error) text += fmt::format("; {:.3g} beyond what 8 bits explain", unexplained);
  if (wrong_lse > 0) text += fmt::format("; {} wrong LSE values", wrong_lse);
  if (wrong_max_scores > 0) text += fmt::format("; {} wrong max scores", wrong_max_scores);
  if (blind_rows_not_zero > 0)
    text += fmt::format("; {} rows that see no key are not 0", blind_rows_not_zero);
  return text;
}

Verdict judge(const Problem& given, const Answer& answer, std::int64_t max_rows) {
  std::optional<Problem> changed;
  if (given.append.cos) changed = given.rotated();
  if (given.format.kind != KvFormat::plain) changed = changed.value_or(given).as_stored();
  const Problem& problem = changed ? *changed : given;
  const Sizes sizes = problem.sizes();
  const DType dtype = working_dtype(problem);
  const DType out_dtype = problem.out_dtype.value_or(dtype);
  const std::optional<Problem> narrowed = with_rounded_cache(problem);
  const std::int64_t rows = element_count(sizes.lse());
  // A step that shares no factor with the sizes reaches every head and every place in a tile.
  std::int64_t step = (rows + max_rows - 1) / max_rows;
  while (step > 1 && std::gcd(step, 6 * rows) != 1) ++step;

  Verdict verdict;
  double plain_error = 0;
  double magnitude = 0;
  std::vector<MaxScore> max_scores(sizes.heads);
  for (std::int64_t index = rows - 1; index >= 0; index -= step, ++verdict.rows) {
    const RowIndex at{index / sizes.q_len / sizes.heads, index % sizes.q_len,
                      index / sizes.q_len % sizes.heads};
    const Row exact = attend<double>(problem, sizes, at);
    const Row plain = attend<float>(narrowed ? *narrowed : problem, sizes, at,
                                    [&](double x) { return round_to(dtype, x); });
    max_scores[at.head].add(exact);
    const float* out = answer.out.row(at.batch, at.query, at.head);
    const double descale = descale_at(problem.descales.out, at, sizes.heads);
    double error = 0;
    double beyond_slack = 0;
    for (std::int64_t i = 0; i < sizes.v_head_dim; ++i) {
      const double stored = saturated(out_dtype, exact.out[i] / descale);
      const double off = distance(out[i], stored) * std::abs(descale);
      const double rounding =
          is_quantised(out_dtype) ? unit_in_last_place(out_dtype, stored) * std::abs(descale) : 0;
      error = std::max(error, off);
      beyond_slack = std::max(beyond_slack, off - rounding - exact.out_slack);
      magnitude = std::max(magnitude, std::abs(exact.out[i]));
      // Where plain attention overflows, it earns the kernel no allowance.
      if (std::isfinite(plain.out[i]))
        plain_error = std::max(plain_error, distance(plain.out[i], exact.out[i]));
    }
    verdict.error = std::max(verdict.error, error);
    verdict.unexplained = std::max(verdict.unexplained, beyond_slack);

    const double lse = answer.lse.values[index];
    if (exact.lse == -HUGE_VAL) {
      if (error != 0) ++verdict.blind_rows_not_zero;
      if (lse != exact.lse) ++verdict.wrong_lse;
    } else if (distance(lse, exact.lse) >
               log_tolerance(exact.lse, exact.score_slack + exact.lse_slack)) {
      ++verdict.wrong_lse;
    }
  }
  if (const auto got = answer.returned.find("max_scores"); got != answer.returned.end()) {
    for (std::int64_t head = 0; head < sizes.heads; ++head)
      verdict.wrong_max_scores +=
          max_scores[head].allows(got->second.values[head], step == 1) ? 0 : 1;
  }
  verdict.allowed =
      2 * plain_error + (dtype == DType::fp32 ? 16 : 1) * unit_in_last_place(dtype, magnitude);
  return verdict;
}

Array fused_output(const Problem& problem) {
  Array out = Array::filled(working_dtype(problem), problem.sizes().out(), 0);
  std::ranges::transform(whole_output(problem, true), out.values.begin(),
                         [&](double x) { return round_to(out.dtype, x); });
  return out;
}

double FusedYardstick::ratio(const Array& got) const {
  const auto squared_error = [&](const Array& array) {
    return std::inner_product(exact.begin(), exact.end(), array.values.begin(), 0.0, std::plus(),
                              [](double a, double b) { return std::pow(distance(a, b), 2); });
  };
  return std::sqrt(squared_error(got) / squared_error(fused));
}

FusedYardstick output_yardstick(const Problem& problem) {
  return {whole_output(problem, false), fused_output(problem)};
}

std::int64_t count_differing_rows(const Answer& one, const Answer& other) {
  const Shape& shape = one.out.shape;
  const DType dtype = one.out.dtype;
  std::int64_t differing = 0;
  for (std::int64_t index = 0; index < std::ssize(one.lse.values); ++index) {
    const RowIndex at{index / shape[1] / shape[2], index % shape[1], index / shape[1] % shape[2]};
    const float* row = one.out.row(at.batch, at.query, at.head);
    const float* other_row = other.out.row(at.batch, at.query, at.head);
    double peak = 0;
    double apart = 0;
    for (std::int64_t i = 0; i < shape[3]; ++i) {
      peak = std::max<double>(peak, std::abs(row[i]));
      apart = std::max(apart, distance(row[i], other_row[i]));
    }
    // A few last places of bf16, which the weights may have whatever the output's dtype.
    const double allowed = peak / 16 + (is_quantised(dtype) ? unit_in_last_place(dtype, peak) : 0);
    // One lost block among many hardly moves the output, but shows here.
    const double lse = one.lse.values[index];
    const double other_lse = other.lse.values[index];
    if (apart > allowed || (lse != other_lse && distance(lse, other_lse) > 2e-3)) ++differing;
  }
  return differing;
}

}  // namespace attnjit::harness
