#include "harness/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace attnjit::harness {
namespace {

struct Row {
  std::vector<double> out;
  double lse = -HUGE_VAL;
};

double alibi_slope(const Problem& problem, RowIndex at) {
  if (const auto& slopes = problem.slopes)
    return slopes->values[(at.batch * problem.q.shape[2] + at.head) % slopes->values.size()];
  if (problem.alibi_heads == 0) return 0;
  const double n = std::exp2(std::floor(std::log2(problem.alibi_heads)));
  const auto h = static_cast<double>(problem.alibi_first_head + at.head);
  return h < n ? std::exp2(-8 * (h + 1) / n) : std::exp2(-4 * (2 * (h - n) + 1) / n);
}

double bias_at(const Problem& problem, RowIndex at, std::int64_t key) {
  return problem.bias ? problem.bias->broadcast(at.batch, at.head, at.query, key) : 0;
}

/// One row of attention. Sums are kept in `Sum`; scores, weights and outputs pass through `round`.
template <class Sum, class Round>
Row attend(const Problem& problem, const Sizes& sizes, RowIndex at, Round round) {
  const SequenceMask sequence = problem.sequence(at.batch);
  const std::int64_t kv_head = at.head / (sizes.heads / sizes.kv_heads);
  const double scale = problem.scale ? *problem.scale : 1 / std::sqrt(sizes.head_dim);
  const double slope = alibi_slope(problem, at);
  const float* q = problem.q.row(at.batch, at.query, at.head);

  std::vector<std::int64_t> keys;
  std::vector<double> scores;
  for (std::int64_t key = 0; key < sequence.kv_len; ++key) {
    if (!sequence.sees(at.query, key) || !problem.keeps(at, key)) continue;
    const float* k = problem.k.row(at.batch, key, kv_head);
    Sum dot = 0;
    for (std::int64_t i = 0; i < sizes.head_dim; ++i) dot += static_cast<Sum>(q[i]) * k[i];
    double score = scale * dot;
    if (problem.softcap > 0) score = problem.softcap * std::tanh(score / problem.softcap);
    score += bias_at(problem, at, key) -
             slope * static_cast<double>(
                         std::abs(sequence.query_position(at.query) - sequence.key_position(key)));
    if (problem.mods.modify) score = problem.mods.modify(score, problem.place(at, key));
    keys.push_back(key);
    scores.push_back(round(score));
  }
  if (problem.sinks && at.query < sequence.q_len) scores.push_back(problem.sinks->values[at.head]);

  const double peak = scores.empty() ? -HUGE_VAL : std::ranges::max(scores);
  if (peak == -HUGE_VAL) return {std::vector<double>(sizes.v_head_dim)};
  Sum total = 0;
  for (double& score : scores) {
    score = std::exp(score - peak);
    total += static_cast<Sum>(score);
  }

  std::vector<Sum> sums(sizes.v_head_dim);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const Sum weight = round(scores[index] / total);
    const float* v = problem.v.row(at.batch, keys[index], kv_head);
    for (std::int64_t i = 0; i < sizes.v_head_dim; ++i) sums[i] += weight * v[i];
  }
  Row row{std::vector<double>(sums.size()), peak + std::log(double{total})};
  std::ranges::transform(sums, row.out.begin(), round);
  return row;
}

double distance(double a, double b) { return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b); }

}  // namespace

std::string Verdict::text() const {
  std::string text =
      fmt::format("largest error {:.3g}, allowed {:.3g}, over {} rows", error, allowed, rows);
  if (wrong_lse > 0) text += fmt::format("; {} wrong LSE values", wrong_lse);
  if (blind_rows_not_zero > 0)
    text += fmt::format("; {} rows that see no key are not 0", blind_rows_not_zero);
  return text;
}

Verdict judge(const Problem& given, const Answer& answer, std::int64_t max_rows) {
  const std::optional<Problem> rotated =
      given.append.cos ? std::optional(given.rotated()) : std::nullopt;
  const Problem& problem = rotated ? *rotated : given;
  const Sizes sizes = problem.sizes();
  const DType dtype = problem.q.dtype;
  const std::int64_t rows = element_count(sizes.lse());
  // A step that shares no factor with the sizes reaches every head and every place in a tile.
  std::int64_t step = (rows + max_rows - 1) / max_rows;
  while (step > 1 && std::gcd(step, 6 * rows) != 1) ++step;

  Verdict verdict;
  double plain_error = 0;
  double magnitude = 0;
  for (std::int64_t index = rows - 1; index >= 0; index -= step, ++verdict.rows) {
    const RowIndex at{index / sizes.q_len / sizes.heads, index % sizes.q_len,
                      index / sizes.q_len % sizes.heads};
    const Row exact = attend<double>(problem, sizes, at, [](double x) { return x; });
    const Row plain =
        attend<float>(problem, sizes, at, [&](double x) { return round_to(dtype, x); });
    const float* out = answer.out.row(at.batch, at.query, at.head);
    double error = 0;
    for (std::int64_t i = 0; i < sizes.v_head_dim; ++i) {
      error = std::max(error, distance(out[i], exact.out[i]));
      magnitude = std::max(magnitude, std::abs(exact.out[i]));
      // Where plain attention overflows, it earns the kernel no allowance.
      if (std::isfinite(plain.out[i]))
        plain_error = std::max(plain_error, distance(plain.out[i], exact.out[i]));
    }
    verdict.error = std::max(verdict.error, error);

    const double lse = answer.lse.values[index];
    if (exact.lse == -HUGE_VAL) {
      if (error != 0) ++verdict.blind_rows_not_zero;
      if (lse != exact.lse) ++verdict.wrong_lse;
    } else if (distance(lse, exact.lse) > 1e-3 + 1e-5 * std::abs(exact.lse)) {
      ++verdict.wrong_lse;
    }
  }
  verdict.allowed =
      2 * plain_error + (dtype == DType::fp32 ? 16 : 1) * unit_in_last_place(dtype, magnitude);
  return verdict;
}

}  // namespace attnjit::harness
