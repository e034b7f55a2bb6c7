// An attention problem on the host, in its plainest form: every sequence padded to one length.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <attnjit/forward_args.hpp>

#include "harness/array.hpp"
#include "harness/key_lists.hpp"
#include "harness/scaled_rows.hpp"
#include "spec/spec.hpp"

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

/// What one sequence's intervals of keys depend on.
struct SequenceMask {
  std::int64_t q_len, kv_len, offset, prefix;
  const Mask& mask;
  const float* tree_positions = nullptr;
  /// The two ends of each bidirectional range.
  std::span<const float> ranges{};  // NOLINT(readability-redundant-member-init)

  std::int64_t query_position(std::int64_t query) const;
  std::int64_t key_position(std::int64_t key) const;

  /// The definition of the masks that are intervals.
  bool sees(std::int64_t query, std::int64_t key) const;
};

struct RowIndex {
  std::int64_t batch, query, head;
};

/// The names that a mod's source can use.
struct Place {
  std::int64_t batch, head, query, key, position, q_len, kv_len;
};

/// A score, with its derivatives by the bias and by the scaled q.k.
struct Score {
  double value, by_bias, by_product;
  double before_mod = 0;
};

/// A score_mod's derivative by one element of one of its inputs.
struct InputSlope {
  std::string input;
  std::int64_t element;
  double slope;
};

// NOLINTBEGIN(readability-redundant-member-init)
/// Each mod is given twice: as source for the kernel, and as a function for the reference.
struct HostMods {
  std::string score{}, mask{};
  std::function<double(double, const Place&)> modify{};
  std::function<bool(const Place&)> keeps{};
  std::map<std::string, Array> inputs{};  ///< An array with no axes is a number.
  std::string derivative{};               ///< The score_mod's, by its score.
  std::function<double(double, const Place&)> differentiate{};
  std::function<std::vector<InputSlope>(double, const Place&)> by_inputs{};

  /// The names of the inputs by which `derivative` differentiates.
  std::set<std::string> learned() const;
};

/// Each is [batch, heads, queries, keys], with an element for each score.
struct ShapedMasks {
  std::optional<Array> tree{};            ///< It has one head, and a column for each query.
  std::optional<Array> tree_positions{};  ///< [batch, queries]
  std::optional<Array> bits{};            ///< It has one head.
  std::optional<Array> booleans{}, cells{};
  int cell_queries = 0;
  int cell_keys = 0;
  std::optional<Array> packed{};
};

/// The last keys of each sequence are handed to the call, not found in its cache.
struct HostAppend {
  int count = 0;  ///< With `q_lens`, each query brings a key instead.
  std::optional<Array> cos{}, sin{};
  bool interleaved = false;

  /// Random angles. Their sines and cosines are rounded to eighths, so that fp32 rotates exactly.
  void draw_tables(DType dtype, std::int64_t positions, std::int64_t pairs, std::uint32_t seed);
};

/// Each is [batch, heads, blocks], where 1 stands for all, and a head may stand for a group.
struct HostDescales {
  std::optional<Array> q{}, k{}, v{}, out{};
  int q_block = 0;  ///< 0 for no blocks.
  int k_block = 0;
  bool as_numbers = false;  ///< Each that can goes to the call as a number, not as a tensor.
};

/// The descale of one row of an array that has this many heads, or 1 if there is none.
float descale_at(const std::optional<Array>& descale, RowIndex at, std::int64_t heads,
                 int block = 0);

struct Problem {
  Array q, k, v;  ///< Before any rotation or descale.
  /// The call's numbers and switches, which reach it as they are. The members below take the place
  /// of its tensors. An optional output is asked for by a tensor here that has no memory.
  ForwardArgs options{};
  std::optional<Array> bias{}, slopes{}, sinks{};
  std::optional<Array> ranges{};  ///< The bidirectional ones: [batch or 1, ranges, 2].
  /// Each of these is empty, or has a number for each sequence.
  std::vector<int> q_lens{}, kv_lens{}, offsets{}, prefixes{}, left_pads{};
  ShapedMasks shaped{};
  std::optional<HostLists> lists{};
  HostMods mods{};
  HostAppend append{};
  HostDescales descales{};
  std::optional<DType> out_dtype{};  ///< By default that of Q.
  int dropout_seed = 0;              ///< Below 2^24.
  HostFormat format{};               ///< With one, `k` and `v` are floats that are yet to take it.
  bool shares_values = false;

  static Problem random(DType dtype, const Sizes& sizes, const Mask& mask = {},
                        std::uint32_t seed = 0);

  Sizes sizes() const;
  SequenceMask sequence(std::int64_t batch) const;
  Place place(RowIndex at, std::int64_t key) const;
  std::int64_t appended(std::int64_t batch) const;

  /// The definition of the masks that are no intervals.
  bool keeps(RowIndex at, std::int64_t key) const;

  /// The keys that all masks leave a row, or that its lists name, in rising order.
  std::vector<std::int64_t> seen_keys(RowIndex at) const;

  /// The definition of dropout: what a weight is multiplied by.
  double dropout_factor(RowIndex at, std::int64_t key) const;

  /// The definition of what happens to q.k, once it is scaled.
  Score score(RowIndex at, std::int64_t key, double product) const;

  double effective_scale() const {
    return options.scale ? *options.scale : 1 / std::sqrt(q.shape[3]);
  }

  /// Makes V the first columns of K.
  void share_values();

  /// Rounds the tensors to the spec's dtypes. An 8-bit one gets a descale that fits it to its
  /// range, and with `float_descales` the others get one too. A cache with scales is only noted.
  void quantise(const Spec& spec);

  /// This problem, with its queries and its new keys rotated and then rounded.
  Problem rotated() const;

  /// This problem, with K and V as what their codes and scales stand for.
  Problem as_stored() const;
};
// NOLINTEND(readability-redundant-member-init)

/// Rotates one head's row by row `position` of the tables.
void rotate(float* row, DType dtype, const HostAppend& rotary, std::int64_t position);

}  // namespace attnjit::harness
