// The arguments of Runtime::forward. docs/api.md gives each field's meaning.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include <attnjit/attnjit.h>
#include <attnjit/types.hpp>

// Every field has an initialiser, so that leaving one out draws no compiler warning.
// NOLINTBEGIN(readability-redundant-member-init)
namespace attnjit::inline v3 {

/// Of a speculative tree, whose nodes are the queries and the last keys.
struct TreeMask {
  Tensor words{};      ///< int32 [batch, q_len, words]; bit j of a row keeps node j.
  Tensor positions{};  ///< int32 [batch, q_len]
};

/// Bit i * kv_len + j of a sequence's bytes keeps key j for query i.
struct BitMask {
  Tensor bytes{};   ///< uint8 [bytes]
  Tensor starts{};  ///< int32 [batch + 1], in bytes.
};

struct BlockMask {
  Tensor cells{};   ///< [batch, heads, rows, columns], of booleans or ATTNJIT_CELL_ values.
  int queries = 0;  ///< Of one cell; 0 for 128.
  int keys = 0;
};

/// Which keys a query sees. Its parts combine, and the default one hides nothing.
struct Mask {
  bool is_causal = false;
  Alignment alignment = Alignment::bottom_right;
  int offset = 0;        ///< With top_left, query i stands at key i + offset.
  int window_left = -1;  ///< Keys seen before the query's position; -1 for all.
  int window_right = -1;
  int chunk = 0;
  int key_start = 0;    ///< The position of key 0 in the whole sequence, from which chunks count.
  int sink_tokens = 0;  ///< Keys below this escape the window's left edge.
  int prefix = 0;       ///< Keys below this are seen by every query.
  Tensor offsets{};     ///< int32 [batch], in place of `offset`.
  Tensor prefixes{};    ///< int32 [batch], in place of `prefix`.
  TreeMask tree{};
  BitMask bits{};
  Tensor booleans{};  ///< [batch, heads, q_len, kv_len], any of them 1.
  BlockMask blocks{};
  /// int32 [batch, ranges, 2]: half-open ranges of keys, such as those of images. A query whose
  /// position lies in one also sees all of it.
  Tensor bidirectional_ranges{};
  bool ranges_in_window = false;  ///< The window's left edge binds inside them too.
  Tensor packed{};  ///< int32 [batch, heads, q_len, words]: key j is bit j % 32 of word j / 32.

  static Mask none() { return {}; }

  static Mask causal(Alignment alignment = Alignment::bottom_right) {
    return {.is_causal = true, .alignment = alignment};
  }

  /// A model's sliding_window of W is window(W - 1, 0).
  static Mask window(int left, int right) { return {.window_left = left, .window_right = right}; }
};

/// How the tensors divide into sequences. These tensors are int32, on the device.
struct Lengths {
  Tensor cu_seqlens_q{};  ///< [batch + 1]; q and out then have no batch axis.
  Tensor cu_seqlens_k{};  ///< [batch + 1]; an unpaged k and v then have no batch axis.
  Tensor seqused_q{};     ///< [batch]
  Tensor seqused_k{};     ///< [batch]
  int max_q = 0;          ///< Bounds on the lengths, which pick the kernel.
  int max_k = 0;
  int seqused_k_offset = 0;  ///< Added to each of seqused_k.
  Tensor cache_batch_idx{};  ///< [batch]; which of K's sequences each one uses.
  Tensor cache_leftpad{};    ///< [batch]; unused rows before the keys, which seqused_k counts.
};

/// With a table, k and v are pools of [pages, page, kv_heads, dim].
struct Pages {
  Tensor table{};         ///< [batch, pages], or of one dimension with `starts`.
  Tensor starts{};        ///< [batch + 1]
  Tensor last_lengths{};  ///< [batch], with `starts` and in place of seqused_k.
};

/// Either slopes, or the numbers that give the default ones.
struct Alibi {
  Tensor slopes{};     ///< fp32 [heads] or [batch, heads]
  int heads = 0;       ///< Of the whole model.
  int first_head = 0;  ///< Which of them is head 0 of q.
};

/// The name is borrowed.
inline attnjit_mod_input mod_input(const char* name, const Tensor& tensor) {
  return {name, tensor.to_c(), 0};
}
template <std::floating_point Real>
attnjit_mod_input mod_input(const char* name, Real number) {
  return {name, Tensor(nullptr, DType::fp32, {}).to_c(), static_cast<double>(number)};
}
template <std::integral Whole>
attnjit_mod_input mod_input(const char* name, Whole number) {
  return {name, Tensor(nullptr, DType::int32, {}).to_c(), static_cast<double>(number)};
}

/// Bodies of C++ functions, compiled into the kernel. Either may be empty.
struct Mods {
  std::string score{};
  std::string mask{};
  std::vector<attnjit_mod_input> inputs{};  ///< Made by mod_input().
};

struct Rotary {
  Tensor cos{};  ///< [positions, pairs]
  Tensor sin{};
  bool interleaved = false;  ///< Pairs are neighbours, not one from each half.
};

/// Written into k and v first, as each sequence's last keys.
struct NewKeys {
  Tensor k{};
  Tensor v{};
  Rotary rotary{};       ///< For `k` and the queries.
  Tensor q_positions{};  ///< [batch, q_len], where they are not the keys' places.
  Tensor k_positions{};
};

/// What each tensor's elements are multiplied by: fp32 [1], [heads] or [batch, heads]. An 8-bit
/// tensor needs one.
struct Descales {
  Tensor q{};  ///< These two may also be [batch, heads, blocks].
  Tensor k{};
  Tensor v{};
  Tensor out{};
  int q_block = 0;    ///< Queries in such a block.
  int k_block = 0;    ///< Keys; a multiple of 16.
  float q_value = 0;  ///< Positive numbers, each in place of its tensor.
  float k_value = 0;
  float v_value = 0;
  float out_value = 0;
};

/// Of a cache that has scales beside each token. docs/8-bit.md has the layouts.
struct Scales {
  std::string format{};  ///< "token_scales", "nvfp4", "mla_656", "mla_584" or "mla_528"
  Tensor k{};            ///< MLA's rows may have theirs inside instead.
  Tensor v{};
};

struct Dropout {
  double rate = 0;  ///< The share of the weights that are dropped; below 1.
  Tensor seed{};    ///< int64 [1], on the device.
};

/// Sparse attention, in which each query has a list of its keys. q and out are then [tokens, heads,
/// dim], and k and v are [rows, kv_heads, dim] or pools.
struct KeyLists {
  Tensor indices{};    ///< int32 [tokens, kv_heads or 1, n]; a negative one is skipped.
  Tensor counts{};     ///< int32 [tokens] or [tokens, kv_heads]; the indices that count.
  int block_size = 0;  ///< The consecutive keys that each of `indices` names; 0 for 1.
  Tensor last_keys{};  ///< int32 [tokens]; the keys after it in its block are skipped.
  Tensor extra_k{};    ///< A second cache in the same softmax, with lists of its own.
  Tensor extra_v{};
  Tensor extra_k_scales{};
  Tensor extra_v_scales{};
  Tensor extra_indices{};
  Tensor extra_counts{};
  int extra_block_size = 0;
};

struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// All but the first four are optional.
struct ForwardArgs {
  Tensor q{};    ///< [batch, q_len, heads, head_dim]
  Tensor k{};    ///< [batch, kv_len, kv_heads, head_dim]
  Tensor v{};    ///< [batch, kv_len, kv_heads, v_head_dim]
  Tensor out{};  ///< [batch, q_len, heads, v_head_dim]
  Tensor lse{};  ///< fp32 [batch, heads, q_len], natural log.
  Mask mask{};
  Lengths lengths{};
  Pages pages{};
  std::optional<float> scale{};  ///< By default 1 / sqrt(head_dim).
  float softcap = 0;
  Tensor bias{};  ///< [batch, heads, q_len, kv_len], any of them 1.
  Alibi alibi{};
  Tensor sinks{};            ///< [heads], in fp16, bf16 or fp32.
  Workspace workspace{};     ///< Of the size that Runtime::query gives.
  Tensor fault{};            ///< int32 [1]; set to non-zero if a length or a page is out of range.
  int sm_margin = 0;         ///< Multiprocessors to leave free.
  bool refuse_simt = false;  ///< Fail rather than take the slow family.
  bool batch_invariant = false;  ///< A sequence's bits do not depend on the rest of the batch.
  Mods mods{};
  NewKeys append{};
  Tensor scores{};  ///< For debugging: fp32 [batch, heads, q_len, kv_len].
  Tensor probabilities{};
  Descales descales{};
  Dropout dropout{};
  Tensor max_scores{};  ///< An output: fp32 [heads], each head's largest score, for QK-clip.
  Tensor q_rope{};      ///< The last columns of Q, as in MLA. `q` then has the others.
  Scales scales{};
  KeyLists key_lists{};
  bool fast_softmax = false;  ///< FP8 prefill may make its weights by linear codes.
  std::string quantize{};     ///< "fp8_e4m3" or "int8": attend on 8-bit copies of 16-bit tensors.

  /// It borrows from `mods`, `scales` and `quantize`.
  attnjit_forward_args to_c() const {
    return {.size = sizeof(attnjit_forward_args),
            .q = q.to_c(),
            .k = k.to_c(),
            .v = v.to_c(),
            .out = out.to_c(),
            .lse = lse.to_c(),
            .workspace = workspace.data,
            .workspace_bytes = workspace.bytes,
            .has_scale = scale ? 1 : 0,
            .scale = scale.value_or(0),
            .causal = mask.is_causal ? 1 : 0,
            .mask_alignment = static_cast<std::int32_t>(mask.alignment),
            .sm_margin = sm_margin,
            .refuse_simt = refuse_simt ? 1 : 0,
            .cu_seqlens_q = lengths.cu_seqlens_q.to_c(),
            .cu_seqlens_k = lengths.cu_seqlens_k.to_c(),
            .seqused_q = lengths.seqused_q.to_c(),
            .seqused_k = lengths.seqused_k.to_c(),
            .page_table = pages.table.to_c(),
            .page_starts = pages.starts.to_c(),
            .last_page_lengths = pages.last_lengths.to_c(),
            .fault = fault.to_c(),
            .max_q = lengths.max_q,
            .max_k = lengths.max_k,
            .offsets = mask.offsets.to_c(),
            .prefixes = mask.prefixes.to_c(),
            .offset = mask.offset,
            .has_window = 1,
            .window_left = mask.window_left,
            .window_right = mask.window_right,
            .chunk = mask.chunk,
            .key_start = mask.key_start,
            .sink_tokens = mask.sink_tokens,
            .prefix = mask.prefix,
            .bias = bias.to_c(),
            .sinks = sinks.to_c(),
            .alibi_slopes = alibi.slopes.to_c(),
            .alibi_heads = alibi.heads,
            .alibi_first_head = alibi.first_head,
            .softcap = softcap,
            .batch_invariant = batch_invariant ? 1 : 0,
            .tree_mask = mask.tree.words.to_c(),
            .tree_positions = mask.tree.positions.to_c(),
            .bit_mask = mask.bits.bytes.to_c(),
            .bit_mask_starts = mask.bits.starts.to_c(),
            .bool_mask = mask.booleans.to_c(),
            .block_mask = mask.blocks.cells.to_c(),
            .block_mask_queries = mask.blocks.queries,
            .block_mask_keys = mask.blocks.keys,
            .score_mod = mods.score.empty() ? nullptr : mods.score.c_str(),
            .mask_mod = mods.mask.empty() ? nullptr : mods.mask.c_str(),
            .mod_inputs = mods.inputs.data(),
            .mod_input_count = mods.inputs.size(),
            .cache_batch_idx = lengths.cache_batch_idx.to_c(),
            .cache_leftpad = lengths.cache_leftpad.to_c(),
            .k_new = append.k.to_c(),
            .v_new = append.v.to_c(),
            .rotary_cos = append.rotary.cos.to_c(),
            .rotary_sin = append.rotary.sin.to_c(),
            .rotary_q_positions = append.q_positions.to_c(),
            .rotary_k_positions = append.k_positions.to_c(),
            .rotary_interleaved = append.rotary.interleaved ? 1 : 0,
            .seqused_k_offset = lengths.seqused_k_offset,
            .scores = scores.to_c(),
            .probabilities = probabilities.to_c(),
            .q_descale = descales.q.to_c(),
            .k_descale = descales.k.to_c(),
            .v_descale = descales.v.to_c(),
            .out_descale = descales.out.to_c(),
            .q_descale_block = descales.q_block,
            .k_descale_block = descales.k_block,
            .dropout_seed = dropout.seed.to_c(),
            .dropout_rate = dropout.rate,
            .max_scores = max_scores.to_c(),
            .q_rope = q_rope.to_c(),
            .q_descale_value = descales.q_value,
            .k_descale_value = descales.k_value,
            .v_descale_value = descales.v_value,
            .out_descale_value = descales.out_value,
            .bidirectional_ranges = mask.bidirectional_ranges.to_c(),
            .ranges_in_window = mask.ranges_in_window ? 1 : 0,
            .packed_mask = mask.packed.to_c(),
            .kv_format = scales.format.empty() ? nullptr : scales.format.c_str(),
            .k_scales = scales.k.to_c(),
            .v_scales = scales.v.to_c(),
            .key_indices = key_lists.indices.to_c(),
            .key_counts = key_lists.counts.to_c(),
            .last_keys = key_lists.last_keys.to_c(),
            .extra_k = key_lists.extra_k.to_c(),
            .extra_v = key_lists.extra_v.to_c(),
            .extra_k_scales = key_lists.extra_k_scales.to_c(),
            .extra_v_scales = key_lists.extra_v_scales.to_c(),
            .extra_key_indices = key_lists.extra_indices.to_c(),
            .extra_key_counts = key_lists.extra_counts.to_c(),
            .key_block_size = key_lists.block_size,
            .extra_key_block_size = key_lists.extra_block_size,
            .fast_softmax = fast_softmax ? 1 : 0,
            .quantize = quantize.empty() ? nullptr : quantize.c_str()};
  }
};

}  // namespace attnjit::inline v3
// NOLINTEND(readability-redundant-member-init)
