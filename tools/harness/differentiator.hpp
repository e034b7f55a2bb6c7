// The gradients of attention, straight from their definition.
#pragma once

#include <algorithm>

#include "harness/dot_product.hpp"
#include "harness/gradients.hpp"

namespace attnjit::harness {

enum class Arithmetic : std::uint8_t {
  exact,  ///< Everything is in fp64.
  plain,  ///< Sums are in fp32, and each step's result is rounded to the dtype.
  fused,  ///< Sums are in fp32, and only the operands of the products are rounded.
};

template <Arithmetic Kind>
class Differentiator {
  using Sum = std::conditional_t<Kind == Arithmetic::exact, double, float>;

 public:
  std::vector<Sum> d_q, d_k, d_v, d_bias, d_sinks;
  std::map<std::string, std::vector<Sum>> d_mod_inputs;
  double largest_term = 0;  ///< The largest of the terms that cancel in dS.

  /// With no `given_out`, it works the output out itself.
  Differentiator(const Problem& problem, const Upstream& upstream, std::optional<Array> given_out)
      : d_q(problem.q.values.size()),
        d_k(problem.k.values.size()),
        d_v(problem.v.values.size()),
        d_bias(problem.bias ? problem.bias->values.size() : 0),
        d_sinks(problem.sizes().heads),
        problem_(problem),
        upstream_(upstream),
        given_out_(std::move(given_out)),
        sizes_(problem.sizes()) {
    for (const std::string& name : problem.mods.learned())
      d_mod_inputs[name].resize(problem.mods.inputs.at(name).values.size());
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

  Sum operand(double x) const {
    return static_cast<Sum>(Kind == Arithmetic::exact ? x : round_to(problem_.q.dtype, x));
  }

  Sum round(double x) const { return Kind == Arithmetic::plain ? operand(x) : static_cast<Sum>(x); }

  static Sum dot(const float* a, const auto* b, std::int64_t count) {
    return dot_product<Sum>(a, b, count);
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
    if (given_out_) {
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
      const Sum d_product = operand(d_score * each.score.by_product) * problem_.effective_scale();
      add(d_v, problem_.v, each.v, operand(weight * factor), d_out);
      add(d_k, problem_.k, each.k, d_product, q);
      add(d_q, problem_.q, q, d_product, each.k);
      if (problem_.bias)
        d_bias[problem_.bias->broadcast_index(at.batch, at.head, at.query, each.key)] +=
            d_score * each.score.by_bias;
      if (problem_.mods.by_inputs) add_to_inputs(at, each, d_score);
    }
  }

  void add_to_inputs(RowIndex at, const Seen& seen, Sum d_score) {
    for (const auto& [input, element, slope] :
         problem_.mods.by_inputs(seen.score.before_mod, problem_.place(at, seen.key)))
      d_mod_inputs.at(input).at(element) += d_score * slope;
  }

  const Problem& problem_;
  const Upstream& upstream_;
  std::optional<Array> given_out_;
  Sizes sizes_;
};

}  // namespace attnjit::harness
