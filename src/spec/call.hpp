#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include <attnjit/attnjit.h>

#include "abi/trace.hpp"
#include "options/generated/plain_options.hpp"
#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit {

/// Each tensor of a checked call is permuted to the axes of Q, whatever order the caller gave. A
/// ragged tensor is a batch of one, and a pool is a batch of pages.
enum Axis : std::uint8_t { batch_axis, row_axis, head_axis, column_axis };

/// How the tensors divide into sequences.
struct Batch {
  int size = 0;
  int max_q = 0;  ///< These two pick the kernel, and a bias must cover them.
  int max_k = 0;
  int kv_capacity = 0;  ///< The most keys that the tensors have room for in a sequence.
  View q_starts, kv_starts, q_lengths, kv_lengths;
  View page_table, page_starts, last_page_lengths;
  View kv_batches, kv_pads;
  int kv_length_offset = 0;
};

struct Masking {
  std::optional<int> offset;  ///< Unset for bottom-right alignment.
  int left = -1;
  int right = -1;  ///< 0 under a causal mask, unless a tree has positions.
  bool causal = false;
  int chunk = 0;
  int key_start = 0;
  int sink_tokens = 0;
  int prefix = 0;
  View offsets, prefixes;
  View ranges;  ///< Each row is a bidirectional range, with a column for each end.
  bool ranges_in_window = false;
  View tree, tree_positions;  ///< The tree's columns are words of 32 nodes.
  View bits, bit_starts;
  View booleans;  ///< Its rows are queries, and its columns are keys.
  View packed;    ///< Its columns are words of 32 keys.
  View cells;     ///< The block mask. Each cell covers cell_queries by cell_keys scores.
  int cell_queries = 0;
  int cell_keys = 0;
};

/// Each query is a sequence of its own, so both have a batch axis of tokens, and one row.
struct KeyList {
  View indices, counts;
  int block_size = 0;

  int most_keys() const { return indices.shape[column_axis] * block_size; }
};

struct Listing {
  KeyList first, extra;
  View extra_k, extra_v;
  View extra_k_scales, extra_v_scales;
  View last_keys;
};

struct ModValue {
  View tensor;  ///< Not given for a number.
  double number = 0;
};

struct RotaryTables {
  View cos, sin;  ///< Their rows are positions, and their columns are pairs.
  View q_positions, k_positions;
  bool interleaved = false;

  /// Whether positions are those of the keys, by default or from a tree, and not the caller's own.
  static bool counts_keys(const View& positions) {
    return !positions.given() || positions.name == "tree_positions";
  }
};

struct Appending {
  View k, v;
  RotaryTables rotary;
  bool one_for_each_query = false;  ///< Each query brings a key, so the count is on the device.
};

struct Scoring {
  double scale = 0;
  double softcap = 0;
  View bias;    ///< Its rows are queries, and its columns are keys.
  View slopes;  ///< ALiBi's, by batch and head.
  View sinks;
  int alibi_heads = 0;
  int alibi_first_head = 0;
  double dropout_rate = 0;
  View dropout_seed;
};

/// Each of its rows serves a block of `block_rows` queries or keys.
struct DescaleView : View {
  int block_rows = View::max_extent;
  float value = 0;  ///< Unless it is 0, it stands for the tensor.

  bool has_blocks() const { return block_rows < View::max_extent; }
  bool may_differ_from_one() const { return given() || (value != 0 && value != 1); }
};

struct Descaling {
  DescaleView q, k, v, out;
};

/// A forward call whose shapes and options agree with each other. What it was not given is empty.
struct Call : PlainOptions {
  Spec spec;
  View q, k, v, out;
  View q_rope;  ///< If it is given, it has the last columns of Q, and `q` only the others.
  View lse;     ///< It has one column.
  /// With these, the columns of `k` and `v` are the bytes of their rows.
  View k_scales, v_scales;
  View workspace;
  View measurements;  ///< In a call on quantised copies: the room to derive their descales.
  Batch batch;
  Listing lists;
  Masking mask;
  Scoring score;
  Descaling descales;
  std::vector<ModValue> mod_values;  ///< In the order of the spec's inputs.
  Appending append;
  View scores, probabilities;  ///< Their rows are queries, and their columns are keys.
  /// Where to record each tile's times; only the CLI asks. Each further pass of the call
  /// takes as many records again, after these.
  device::TraceParams trace{};

  /// Checks everything but the pointers, which a query does not have.
  static Call checked(const attnjit_forward_args& args);

  ViewList tensors() const;

  /// These check what can be known of the pointers without a driver, and list the tensors: of a
  /// forward call, or of one that only derives its block mask.
  ViewList checked_tensors() const;
  ViewList checked_mask_tensors() const;

  /// Whether V is the first columns of K, in each cache.
  bool has_values_in_keys() const {
    const auto scales_agree = [](const View& of_v, const View& of_k) {
      return of_v.data == of_k.data && of_v.strides == of_k.strides;
    };
    return spec.v_head_dim <= spec.head_dim && start_alike(v, k) &&
           scales_agree(v_scales, k_scales) && start_alike(lists.extra_v, lists.extra_k) &&
           scales_agree(lists.extra_v_scales, lists.extra_k_scales);
  }

  /// Whether a mod or a tensor may make the element masks differ between heads.
  bool masks_heads_apart() const {
    return mask.booleans.varies_along(head_axis) || mask.packed.varies_along(head_axis) ||
           spec.mods.mask_names_head();
  }

  bool is_traced() const { return trace.records != nullptr; }

  /// The queries that Q has room for in the whole batch, and its rows: those times the heads.
  std::int64_t total_queries() const {
    return std::int64_t{q.shape[batch_axis]} * q.shape[row_axis];
  }
  std::int64_t total_rows() const { return total_queries() * heads(); }
  /// The keys that K has room for, which in a cache may be far more than the batch reads.
  std::int64_t total_keys() const { return std::int64_t{k.shape[batch_axis]} * k.shape[row_axis]; }

  int heads() const { return q.shape[head_axis]; }
  int kv_heads() const { return k.shape[head_axis]; }
  int group() const { return heads() / kv_heads(); }
};

}  // namespace attnjit
