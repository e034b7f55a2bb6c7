#include "harness/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

namespace attnjit::harness {
namespace {

struct RowIndex {
  std::int64_t batch, query, head;
};

struct Row {
  std::vector<double> out;
  double lse = -HUGE_VAL;
};

/// One row of attention. Sums are kept in `Sum`; scores, weights and outputs pass through `round`.
template <class Sum, class Round>
Row attend(const Problem& problem, const Sizes& sizes, RowIndex at, Round round) {
  const std::int64_t kv_head = at.head / (sizes.heads / sizes.kv_heads);
  const double scale = problem.scale ? *problem.scale : 1 / std::sqrt(sizes.head_dim);
  const float* q = problem.q.row(at.batch, at.query, at.head);

  std::vector<double> scores(visible_keys(sizes, problem.mask, at.query));
  if (scores.empty()) return {std::vector<double>(sizes.v_head_dim)};
  for (std::int64_t key = 0; key < std::ssize(scores); ++key) {
    const float* k = problem.k.row(at.batch, key, kv_head);
    Sum dot = 0;
    for (std::int64_t i = 0; i < sizes.head_dim; ++i) dot += static_cast<Sum>(q[i]) * k[i];
    scores[key] = round(scale * dot);
  }

  const double peak = std::ranges::max(scores);
  Sum total = 0;
  for (double& score : scores) {
    score = std::exp(score - peak);
    total += static_cast<Sum>(score);
  }

  std::vector<Sum> sums(sizes.v_head_dim);
  for (std::int64_t key = 0; key < std::ssize(scores); ++key) {
    const Sum weight = round(scores[key] / total);
    const float* v = problem.v.row(at.batch, key, kv_head);
    for (std::int64_t i = 0; i < sizes.v_head_dim; ++i) sums[i] += weight * v[i];
  }
  Row row{std::vector<double>(sums.size()), peak + std::log(double{total})};
  std::ranges::transform(sums, row.out.begin(), round);
  return row;
}

double distance(double a, double b) { return std::isnan(a - b) ? HUGE_VAL : std::abs(a - b); }

}  // namespace

Problem Problem::random(DType dtype, const Sizes& sizes, Mask mask, std::uint32_t seed) {
  return {Array::normal(dtype, sizes.q(), 3 * seed), Array::normal(dtype, sizes.k(), 3 * seed + 1),
          Array::normal(dtype, sizes.v(), 3 * seed + 2), mask, std::nullopt};
}

Sizes Problem::sizes() const {
  return {q.shape[0], q.shape[1], k.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3]};
}

std::int64_t visible_keys(const Sizes& sizes, Mask mask, std::int64_t query) {
  if (!mask.is_causal()) return sizes.kv_len;
  const std::int64_t offset =
      mask.alignment() == Alignment::top_left ? 0 : sizes.kv_len - sizes.q_len;
  return std::clamp<std::int64_t>(query + offset + 1, 0, sizes.kv_len);
}

std::string Verdict::text() const {
  std::string text =
      fmt::format("largest error {:.3g}, allowed {:.3g}, over {} rows", error, allowed, rows);
  if (wrong_lse > 0) text += fmt::format("; {} wrong LSE values", wrong_lse);
  if (blind_rows_not_zero > 0)
    text += fmt::format("; {} rows that see no key are not 0", blind_rows_not_zero);
  return text;
}

Verdict judge(const Problem& problem, const Answer& answer, std::int64_t max_rows) {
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
