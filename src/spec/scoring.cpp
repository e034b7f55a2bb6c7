// Checks what a call does to its scores.
#include <cmath>

#include "spec/checks.hpp"

namespace attnjit {
namespace {

/// Leaves room for the changes of base and of unit.
constexpr float largest_factor = 1e18F;

double checked_scale(const attnjit_forward_args& args, int head_dim) {
  if (args.has_scale == 0) {
    if (args.scale != 0) refuse("has_scale", 0, "set it to 1 for the scale to count");
    return 1 / std::sqrt(head_dim);
  }
  if (!(std::abs(args.scale) <= largest_factor))
    refuse("scale", args.scale, "pass a finite scale within 1e18 of 0");
  return args.scale;
}

View checked_slopes(const attnjit_tensor& tensor, const Call& call) {
  constexpr std::string_view name = "alibi_slopes";
  const View slopes =
      tensor.rank == 1
          ? View::checked(name, tensor, 1, "").permuted({1, 2, 0, 3})
          : View::checked(name, tensor, 2, "[heads] or [batch, heads]").permuted({0, 2, 1, 3});
  require_dtype(slopes, DType::fp32, "whatever the dtype of q");
  require_broadcast(slopes, batch_axis, call.batch.size, "the batch size, or 1");
  require_extent(slopes, head_axis, call.heads(), "the number of heads");
  return slopes;
}

void check_default_slopes(const attnjit_forward_args& args, int heads, Scoring& score) {
  require_at_least("alibi_heads", score.alibi_heads = args.alibi_heads, 0);
  require_at_least("alibi_first_head", score.alibi_first_head = args.alibi_first_head, 0);
  if (score.alibi_heads == 0 && score.alibi_first_head == 0) return;
  if (is_given(args.alibi_slopes))
    refuse("alibi_slopes", "given with the default slopes", "pass one or the other");
  if (score.alibi_heads - heads < score.alibi_first_head) {
    refuse("alibi_heads", score.alibi_heads,
           fmt::format(
               "pass the heads of the whole model: at least the {} of q, after the {} before them",
               heads, score.alibi_first_head));
  }
}

void check_dropout(const attnjit_forward_args& args, Call& call) {
  const double rate = call.score.dropout_rate = args.dropout_rate;
  if (std::isnan(rate) || rate < 0 || rate >= 1)
    refuse("dropout_rate", rate, "pass at least 0, and less than 1");
  call.spec.dropout = rate > 0;
  if (call.spec.dropout && !is_given(args.dropout_seed))
    refuse("dropout_seed", "missing", "pass one int64 on the device, with dropout_rate");
  if (!call.spec.dropout && is_given(args.dropout_seed))
    refuse("dropout_seed", "given", "pass it only with a dropout_rate above 0");
  check_vector(call.score.dropout_seed, "dropout_seed", args.dropout_seed, DType::int64, 1,
               "one seed");
}

}  // namespace

void check_score(const attnjit_forward_args& args, Call& call) {
  Scoring& score = call.score;
  score.scale = checked_scale(args, call.spec.head_dim);
  score.softcap = args.softcap;
  const bool cap_in_range = args.softcap >= 1 / largest_factor && args.softcap <= largest_factor;
  if (args.softcap != 0 && !cap_in_range) {
    refuse("softcap", args.softcap, "pass a positive cap, or 0 for none");
  }
  if (is_given(args.bias)) {
    score.bias = checked_per_score("bias", args.bias, call);
    call.spec.bias = score.bias.dtype;
  }
  if (is_given(args.alibi_slopes)) score.slopes = checked_slopes(args.alibi_slopes, call);
  check_default_slopes(args, call.heads(), score);
  check_vector(score.sinks, "sinks", args.sinks, DType::fp32, call.heads(), "the number of heads");
  check_dropout(args, call);
  call.spec.softcap = score.softcap > 0;
  call.spec.alibi = is_given(args.alibi_slopes) || score.alibi_heads > 0;
  call.spec.sinks = is_given(args.sinks);
}

}  // namespace attnjit
