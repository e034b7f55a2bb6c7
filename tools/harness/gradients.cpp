#include "harness/gradients.hpp"

#include <algorithm>
#include <numeric>

#include <fmt/format.h>

namespace attnjit::harness {
namespace {

/// Sums are kept in `Sum`. With float, what lies between the products is rounded to the dtype.
template <class Sum>
class Differentiator {
 public:
  std::vector<Sum> d_q, d_k, d_v, d_bias, d_sinks;
  double largest_term = 0;  ///< Of those that cancel in the gradient of a score.

  /// With no `given_out`, it works the output out itself.
  Differentiator(const Problem& problem, const Upstream& upstream, const Array* given_out)
      : d_q(problem.q.values.size()),
        d_k(problem.k.values.size()),
        d_v(problem.v.values.size()),
        d_bias(problem.bias ? problem.bias->values.size() : 0),
        d_sinks(problem.sizes().heads),
        problem_(problem),
        upstream_(upstream),
        given_out_(given_out),
        sizes_(problem.sizes()) {
    for (std::int64_t batch = 0; batch < sizes_.batch; ++batch) {
      for (std::int64_t query = 0; query < problem.sequence(batch).q_len; ++query) {
        for (std::int64_t head = 0; head < sizes_.heads; ++head) add_row({batch, query, head});
      }
    }
  }

 private:
  struct Seen {
    std::int64_t key;
    Score score;
    const float *k, *v;
  };

  Sum round(double x) const {
    return static_cast<Sum>(std::is_same_v<Sum, float> ? round_to(problem_.q.dtype, x) : x);
  }

  static Sum dot(const float* a, const auto* b, std::int64_t count) {
    return std::inner_product(a, a + count, b, Sum{}, std::plus(),
                              [](Sum x, Sum y) { return x * y; });
  }

  /// sums[place of `row` in `array`] += factor * terms
  static void add(std::vector<Sum>& sums, const Array& array, const float* row, Sum factor,
                  const float* terms) {
    Sum* first = &sums[row - array.values.data()];
    for (std::int64_t i = 0; i < array.shape[3]; ++i) first[i] += factor * terms[i];
  }

  std::vector<Seen> seen_by(RowIndex at, const float* q) const {
    const SequenceMask sequence = problem_.sequence(at.batch);
    const std::int64_t kv_head = at.head / (sizes_.heads / sizes_.kv_heads);
    std::vector<Seen> all;
    for (std::int64_t key = 0; key < sequence.kv_len; ++key) {
      if (!sequence.sees(at.query, key) || !problem_.keeps(at, key)) continue;
      const float* k = problem_.k.row(at.batch, key, kv_head);
      Score score =
          problem_.score(at, key, round(problem_.effective_scale() * dot(q, k, sizes_.head_dim)));
      score.value = round(score.value);
      if (score.value != -HUGE_VAL)
        all.push_back({key, score, k, problem_.v.row(at.batch, key, kv_head)});
    }
    return all;
  }

  static double lse_of(const std::vector<Seen>& seen, double sink) {
    double peak = sink;
    for (const Seen& each : seen) peak = std::max(peak, each.score.value);
    if (peak == -HUGE_VAL) return peak;
    double total = std::exp(sink - peak);
    for (const Seen& each : seen) total += std::exp(each.score.value - peak);
    return peak + std::log(total);
  }

  std::vector<Sum> output_of(RowIndex at, const std::vector<Seen>& seen, double lse) const {
    if (given_out_ != nullptr) {
      const float* row = given_out_->row(at.batch, at.query, at.head);
      return {row, row + sizes_.v_head_dim};
    }
    std::vector<Sum> out(sizes_.v_head_dim);
    for (const Seen& each : seen) {
      const Sum weight =
          round(std::exp(each.score.value - lse) * problem_.dropout_factor(at, each.key));
      for (std::int64_t i = 0; i < sizes_.v_head_dim; ++i) out[i] += weight * each.v[i];
    }
    for (Sum& value : out) value = round(value);
    return out;
  }

  /// The gradient of the loss by the row's LSE, negated, with the weights held still.
  Sum delta_of(RowIndex at, const std::vector<Sum>& out) const {
    const Sum delta =
        dot(upstream_.d_out.row(at.batch, at.query, at.head), out.data(), sizes_.v_head_dim);
    const std::int64_t index = (at.batch * sizes_.heads + at.head) * sizes_.q_len + at.query;
    return upstream_.d_lse ? delta - upstream_.d_lse->values[index] : delta;
  }

  void add_row(RowIndex at) {
    const float* q = problem_.q.row(at.batch, at.query, at.head);
    const float* d_out = upstream_.d_out.row(at.batch, at.query, at.head);
    const std::vector<Seen> seen = seen_by(at, q);
    const double sink = problem_.sinks ? problem_.sinks->values[at.head] : -HUGE_VAL;
    const double exact_lse = lse_of(seen, sink);
    if (exact_lse == -HUGE_VAL) return;
    const Sum delta = delta_of(at, output_of(at, seen, exact_lse));
    const auto lse = static_cast<Sum>(exact_lse);
    d_sinks[at.head] -= round(std::exp(sink - lse)) * delta;
    for (const Seen& each : seen) {
      const Sum weight = round(std::exp(each.score.value - lse));
      const double factor = problem_.dropout_factor(at, each.key);
      const Sum d_weight = round(factor * dot(d_out, each.v, sizes_.v_head_dim));
      const Sum d_score = round(weight * (d_weight - delta));
      largest_term = std::max<double>(largest_term, std::abs(weight * d_weight));
      const Sum d_product = round(d_score * each.score.by_product) * problem_.effective_scale();
      add(d_v, problem_.v, each.v, round(weight * factor), d_out);
      add(d_k, problem_.k, each.k, d_product, q);
      add(d_q, problem_.q, q, d_product, each.k);
      if (problem_.bias)
        d_bias[problem_.bias->broadcast_index(at.batch, at.head, at.query, each.key)] +=
            d_score * each.score.by_bias;
    }
  }

  const Problem& problem_;
  const Upstream& upstream_;
  const Array* given_out_;
  Sizes sizes_;
};

/// One way to apply the rule.
class Comparison {
 public:
  Comparison(const Problem& problem, const Upstream& upstream, const Array* given_out,
             GradientVerdict& verdict)
      : exact_(problem, upstream, given_out),
        plain_(problem, upstream, given_out),
        problem_(problem),
        verdict_(verdict) {}

  void check_matrices(std::string_view prefix, const Gradients& got) {
    check(fmt::format("{}dQ", prefix), got.d_q, exact_.d_q, plain_.d_q);
    check(fmt::format("{}dK", prefix), got.d_k, exact_.d_k, plain_.d_k);
    check(fmt::format("{}dV", prefix), got.d_v, exact_.d_v, plain_.d_v);
  }

  void check_others(const Gradients& got) {
    if (problem_.bias) check("dBias", got.d_bias.value(), exact_.d_bias, plain_.d_bias);
    if (problem_.sinks) check("dSinks", got.d_sinks.value(), exact_.d_sinks, plain_.d_sinks);
  }

 private:
  void check(std::string_view name, const Array& got, const std::vector<double>& wanted,
             const std::vector<float>& plainly) {
    const DType dtype = problem_.q.dtype;
    double error = 0;
    double plain_error = 0;
    double magnitude = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      error = std::max(error, distance(got.values.at(i), wanted[i]));
      magnitude = std::max(magnitude, std::abs(wanted[i]));
      // Where plain attention overflows, it earns the kernel no allowance.
      if (const float rounded = round_to(dtype, plainly[i]); std::isfinite(rounded))
        plain_error = std::max(plain_error, distance(rounded, wanted[i]));
    }
    const double term =
        exact_.largest_term * std::max<double>(std::abs(problem_.effective_scale()), 1);
    const double allowed =
        3 * plain_error + (dtype == DType::fp32
                               ? 16 * unit_in_last_place(dtype, std::max(magnitude, term))
                               : unit_in_last_place(dtype, magnitude));
    verdict_.passed = verdict_.passed && error <= allowed;
    verdict_.text += fmt::format("{}{} off by {:.3g}, allowed {:.3g}",
                                 verdict_.text.empty() ? "" : "; ", name, error, allowed);
  }

  Differentiator<double> exact_;
  Differentiator<float> plain_;
  const Problem& problem_;
  GradientVerdict& verdict_;
};

}  // namespace

Upstream Upstream::random(const Problem& problem, std::uint32_t seed, bool with_lse) {
  const Sizes sizes = problem.sizes();
  return {
      Array::normal(problem.q.dtype, sizes.out(), ~seed),
      with_lse ? std::optional(Array::normal(DType::fp32, sizes.lse(), ~seed - 1)) : std::nullopt};
}

GradientVerdict judge(const Problem& problem, const Upstream& upstream,
                      const Gradients& gradients) {
  GradientVerdict verdict;
  Comparison as_given(problem, upstream, &gradients.out, verdict);
  as_given.check_matrices("", gradients);
  as_given.check_others(gradients);
  const Sizes sizes = problem.sizes();
  std::int64_t rows = 0;
  for (std::int64_t batch = 0; batch < sizes.batch; ++batch)
    rows += problem.sequence(batch).q_len * sizes.heads;
  if (rows >= 256)
    Comparison(problem, upstream, nullptr, verdict).check_matrices("end to end, ", gradients);
  return verdict;
}

}  // namespace attnjit::harness
