// Attention in fp64, straight from its definition, and the accuracy rule that holds kernels to it.
#pragma once

#include <optional>
#include <string>

#include "harness/array.hpp"

namespace attnjit::harness {

struct Sizes {
  std::int64_t batch = 1;
  std::int64_t q_len = 1;
  std::int64_t kv_len = 1;
  std::int64_t heads = 4;
  std::int64_t kv_heads = heads;
  std::int64_t head_dim = 128;
  std::int64_t v_head_dim = head_dim;

  Shape q() const { return {batch, q_len, heads, head_dim}; }
  Shape k() const { return {batch, kv_len, kv_heads, head_dim}; }
  Shape v() const { return {batch, kv_len, kv_heads, v_head_dim}; }
  Shape out() const { return {batch, q_len, heads, v_head_dim}; }
  Shape lse() const { return {batch, heads, q_len}; }
};

struct Problem {
  Array q, k, v;
  Mask mask;
  std::optional<float> scale;

  static Problem random(DType dtype, const Sizes& sizes, Mask mask = {}, std::uint32_t seed = 0);

  Sizes sizes() const;
};

/// How many keys a query sees. They are the first ones.
std::int64_t visible_keys(const Sizes& sizes, Mask mask, std::int64_t query);

struct Answer {
  Array out, lse;
};

struct Verdict {
  std::int64_t rows = 0;  ///< That were compared.
  double error = 0;       ///< The largest of the output; infinite for a NaN.
  double allowed = 0;
  std::int64_t wrong_lse = 0;
  std::int64_t blind_rows_not_zero = 0;

  bool passed() const { return error <= allowed && wrong_lse == 0 && blind_rows_not_zero == 0; }
  std::string text() const;
};

/// The output may be off by twice the error of plain attention in its dtype, plus one unit in the
/// last place (16 in fp32). Beyond `max_rows` rows, an even sample is compared.
Verdict judge(const Problem& problem, const Answer& answer, std::int64_t max_rows = 1 << 20);

}  // namespace attnjit::harness
