#pragma once

#include <array>
#include <optional>

#include <attnjit/attnjit.h>

#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit {

/// The axes of Q, K, V and the output. A ragged tensor is a batch of one; a pool, a batch of pages.
enum Axis : std::uint8_t { batch_axis, row_axis, head_axis, column_axis };

/// How the tensors divide into sequences.
struct Batch {
  int size = 0;
  int max_q = 0;  ///< These two pick the kernel, and a bias must cover them.
  int max_k = 0;
  int kv_capacity = 0;  ///< What no sequence can exceed.
  View q_starts, kv_starts, q_lengths, kv_lengths;
  View page_table, page_starts, last_page_lengths;
};

struct Masking {
  std::optional<int> offset;  ///< Unset for bottom-right alignment.
  int left = -1;
  int right = -1;  ///< 0 under a causal mask.
  int chunk = 0;
  int key_start = 0;
  int sink_tokens = 0;
  int prefix = 0;
  View offsets, prefixes;
};

struct Scoring {
  double scale = 0;
  double softcap = 0;
  View bias;    ///< With the axes of Q, and keys for columns.
  View slopes;  ///< With the axes of Q.
  View sinks;
  int alibi_heads = 0;
  int alibi_first_head = 0;
};

/// A forward call whose shapes and options agree with each other. What it was not given is empty.
struct Call {
  Spec spec;
  View q, k, v, out;
  View lse;  ///< With the axes of `out`.
  View fault;
  View workspace;
  Batch batch;
  Masking mask;
  Scoring score;
  int sm_margin = 0;
  bool refuse_simt = false;
  bool batch_invariant = false;

  /// Checks all but the pointers.
  static Call checked(const attnjit_forward_args& args);

  /// Checks what can be known of the pointers without a driver.
  void check_pointers() const;

  auto tensors() const {
    return std::array{&q,
                      &k,
                      &v,
                      &out,
                      &lse,
                      &fault,
                      &workspace,
                      &batch.q_starts,
                      &batch.kv_starts,
                      &batch.q_lengths,
                      &batch.kv_lengths,
                      &batch.page_table,
                      &batch.page_starts,
                      &batch.last_page_lengths,
                      &mask.offsets,
                      &mask.prefixes,
                      &score.bias,
                      &score.slopes,
                      &score.sinks};
  }

  int heads() const { return q.shape[head_axis]; }
  int kv_heads() const { return k.shape[head_axis]; }
  int group() const { return heads() / kv_heads(); }
};

}  // namespace attnjit
