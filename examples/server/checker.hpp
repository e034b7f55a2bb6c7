// Checks the results against plain attention in fp64, which knows nothing of pages or of chunks.
#pragma once

#include <array>
#include <map>

#include "batcher.hpp"

namespace server {

class Checker {
 public:
  /// Checks one head of one token in each sequence, and a different one at each step.
  void check(const Step& step, const std::vector<Token>& tokens,
             const std::vector<Attended>& results) {
    ++steps_;
    for (int index = 0; index < max_sequences; ++index) {
      const int first = step.starts[index];
      const int count = step.starts[index + 1] - first;
      if (count == 0) continue;
      History& history = histories_[step.requests[index]];
      const auto cached = static_cast<int>(history.size());
      for (int i = 0; i < count; ++i) history.push_back(remembered(tokens[first + i], cached + i));

      const int token = 37 * steps_ % count;
      const int head = steps_ % heads;
      const Row q = rotated(tokens[first + token].q[head], cached + token);
      compare(results[first + token].out[head],
              attend(q, history, cached + token, head / (heads / kv_heads)));
    }
  }

  /// Relative to the norm of the exact row. It is NaN if any result was.
  double worst_error() const { return worst_error_; }

 private:
  using Row = std::array<double, head_dim>;

  struct KeyAndValue {
    Row k, v;
  };

  using History = std::vector<std::array<KeyAndValue, kv_heads>>;

  /// Each pair has one column from each half of the row.
  static Row rotated(const Bf16* x, int position) {
    Row row{};
    for (int i = 0, j = rotary_pairs; i < rotary_pairs; ++i, ++j) {
      const double angle = rotary_angle(position, i);
      row[i] = x[i].value() * std::cos(angle) - x[j].value() * std::sin(angle);
      row[j] = x[i].value() * std::sin(angle) + x[j].value() * std::cos(angle);
    }
    return row;
  }

  static History::value_type remembered(const Token& token, int position) {
    History::value_type rows{};
    for (int head = 0; head < kv_heads; ++head) {
      rows[head].k = rotated(token.k[head], position);
      std::ranges::transform(token.v[head], rows[head].v.begin(), &Bf16::value);
    }
    return rows;
  }

  static Row attend(const Row& q, const History& history, int position, int kv_head) {
    Row out{};
    double total = 0;
    for (int key = 0; key <= position; ++key) {
      const auto& [k, v] = history[key][kv_head];
      const double score = std::inner_product(q.begin(), q.end(), k.begin(), 0.0);
      const double weight = std::exp(score / std::sqrt(head_dim));
      total += weight;
      for (int i = 0; i < head_dim; ++i) out[i] += weight * v[i];
    }
    for (double& x : out) x /= total;
    return out;
  }

  void compare(const Bf16* found, const Row& exact) {
    double off = 0;
    double norm = 0;
    for (int i = 0; i < head_dim; ++i) {
      off = std::hypot(off, found[i].value() - exact[i]);
      norm = std::hypot(norm, exact[i]);
    }
    if (off / norm > worst_error_ || std::isnan(off)) worst_error_ = off / norm;
  }

  std::map<int, History> histories_;
  int steps_ = 0;
  double worst_error_ = 0;
};

}  // namespace server
