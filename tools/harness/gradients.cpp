#include "harness/gradients.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "harness/differentiator.hpp"

namespace attnjit::harness {
namespace {

using Fused = Differentiator<Arithmetic::fused>;

Fused fused_gradients(const Problem& problem, const Upstream& upstream) {
  return {problem, upstream, fused_output(problem)};
}

/// One way to apply the rule: with the output as given, or with none, end to end.
class Comparison {
 public:
  Comparison(const Problem& problem, const Upstream& upstream,
             const std::optional<Array>& given_out, GradientVerdict& verdict)
      : exact_(problem, upstream, given_out),
        plain_(problem, upstream, given_out),
        problem_(problem),
        verdict_(verdict),
        prefix_(given_out ? "" : "end to end, ") {
    if (!given_out) fused_.emplace(fused_gradients(problem, upstream));
  }

  void check_all(const Gradients& got) {
    check("dQ", got.d_q, [](const auto& all) -> auto& { return all.d_q; });
    check("dK", got.d_k, [](const auto& all) -> auto& { return all.d_k; });
    check("dV", got.d_v, [](const auto& all) -> auto& { return all.d_v; });
    if (problem_.bias)
      check("dBias", got.d_bias.value(), [](const auto& all) -> auto& { return all.d_bias; });
    if (problem_.sinks)
      check("dSinks", got.d_sinks.value(), [](const auto& all) -> auto& { return all.d_sinks; });
    for (const std::string& name : problem_.mods.learned()) {
      check("d_" + name, got.d_mod_inputs.at(name),
            [&](const auto& all) -> auto& { return all.d_mod_inputs.at(name); });
    }
  }

 private:
  static double largest_error(const std::vector<float>& got, const std::vector<double>& wanted) {
    double error = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i)
      error = std::max(error, distance(got.at(i), wanted[i]));
    return error;
  }

  /// `gradient` picks the one to check out of a Differentiator.
  void check(std::string_view name, const Array& got, auto gradient) {
    const std::vector<double>& wanted = gradient(exact_);
    const std::vector<float>& plainly = gradient(plain_);
    const double fused_error = fused_ ? largest_error(gradient(*fused_), wanted) : 0;
    const DType dtype = problem_.q.dtype;
    const double error = largest_error(got.values, wanted);
    double plain_error = std::isfinite(fused_error) ? fused_error : 0;
    double magnitude = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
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
    verdict_.text += fmt::format("{}{}{} off by {:.3g}, allowed {:.3g}",
                                 verdict_.text.empty() ? "" : "; ", prefix_, name, error, allowed);
  }

  Differentiator<Arithmetic::exact> exact_;
  Differentiator<Arithmetic::plain> plain_;
  std::optional<Fused> fused_;
  const Problem& problem_;
  GradientVerdict& verdict_;
  std::string_view prefix_;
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
  Comparison(problem, upstream, gradients.out, verdict).check_all(gradients);
  const Sizes sizes = problem.sizes();
  std::int64_t rows = 0;
  for (std::int64_t batch = 0; batch < sizes.batch; ++batch)
    rows += problem.sequence(batch).q_len * sizes.heads;
  if (rows >= 8) Comparison(problem, upstream, {}, verdict).check_all(gradients);
  return verdict;
}

std::array<FusedYardstick, 3> gradient_yardsticks(const Problem& problem,
                                                  const Upstream& upstream) {
  const Differentiator<Arithmetic::exact> exact(problem, upstream, {});
  const auto fused = fused_gradients(problem, upstream);
  const auto rounded = [&](Array like, const std::vector<float>& sums) {
    std::ranges::transform(sums, like.values.begin(),
                           [&](float x) { return round_to(like.dtype, x); });
    return like;
  };
  return {{{exact.d_q, rounded(problem.q, fused.d_q)},
           {exact.d_k, rounded(problem.k, fused.d_k)},
           {exact.d_v, rounded(problem.v, fused.d_v)}}};
}

}  // namespace attnjit::harness
