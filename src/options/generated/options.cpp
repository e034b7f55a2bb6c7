// Generated from src/options/table.py by `tools/dev generate`. Do not edit.
// clang-format off
#include "options/options.hpp"
#include "spec/append_call.hpp"
#include "spec/backward_call.hpp"
#include "spec/checks.hpp"
#include "spec/convert_call.hpp"

namespace attnjit {

void read_options(const attnjit_forward_args& args, Call& call) {
  if (is_given(args.max_scores))
    call.max_scores = checked_vector("max_scores", args.max_scores, DType::fp32, call.heads(), "the number of heads");
  if (is_given(args.fault))
    call.fault = checked_vector("fault", args.fault, DType::int32, 1, "since it is a single number");
  require_within("sm_margin", args.sm_margin, 0, 1073741824);
  call.sm_margin = args.sm_margin;
  call.refuse_simt = args.refuse_simt != 0;
  call.batch_invariant = args.batch_invariant != 0;
  if (is_given(args.cu_seqlens_k))
    call.batch.kv_starts = checked_vector("cu_seqlens_k", args.cu_seqlens_k, DType::int32, call.batch.size + 1, "one more than the batch size");
  if (is_given(args.seqused_q))
    call.batch.q_lengths = checked_vector("seqused_q", args.seqused_q, DType::int32, call.batch.size, "the batch size");
  if (is_given(args.seqused_k))
    call.batch.kv_lengths = checked_vector("seqused_k", args.seqused_k, DType::int32, call.batch.size, "the batch size");
  require_within("seqused_k_offset", args.seqused_k_offset, 0, 1073741824);
  call.batch.kv_length_offset = args.seqused_k_offset;
  require_within("max_q", args.max_q, 0, 1073741824);
  require_within("max_k", args.max_k, 0, 1073741824);
  if (is_given(args.page_starts))
    call.batch.page_starts = checked_vector("page_starts", args.page_starts, DType::int32, call.batch.size + 1, "one more than the batch size");
  if (is_given(args.last_page_lengths))
    call.batch.last_page_lengths = checked_vector("last_page_lengths", args.last_page_lengths, DType::int32, call.batch.size, "the batch size");
  if (is_given(args.cache_batch_idx))
    call.batch.kv_batches = checked_vector("cache_batch_idx", args.cache_batch_idx, DType::int32, call.batch.size, "the batch size");
  if (is_given(args.cache_leftpad))
    call.batch.kv_pads = checked_vector("cache_leftpad", args.cache_leftpad, DType::int32, call.batch.size, "the batch size");
  call.mask.causal = args.causal != 0;
  require_within("mask_alignment", args.mask_alignment, 0, 1, "use ATTNJIT_ALIGN_BOTTOM_RIGHT or ATTNJIT_ALIGN_TOP_LEFT");
  require_within("offset", args.offset, -1073741823, 1073741823, "keep it within 2^30 of 0");
  if (is_given(args.offsets))
    call.mask.offsets = checked_vector("offsets", args.offsets, DType::int32, call.batch.size, "the batch size");
  require_within("window_left", args.window_left, -1, 1073741824);
  require_within("window_right", args.window_right, -1, 1073741824);
  require_within("chunk", args.chunk, 0, 1073741824);
  call.mask.chunk = args.chunk;
  require_within("key_start", args.key_start, 0, 1073741824);
  call.mask.key_start = args.key_start;
  require_within("sink_tokens", args.sink_tokens, 0, 1073741824);
  call.mask.sink_tokens = args.sink_tokens;
  require_within("prefix", args.prefix, 0, 1073741824);
  call.mask.prefix = args.prefix;
  if (is_given(args.prefixes))
    call.mask.prefixes = checked_vector("prefixes", args.prefixes, DType::int32, call.batch.size, "the batch size");
  call.mask.ranges_in_window = args.ranges_in_window != 0;
  require_within("scale", args.scale, -1e+18F, 1e+18F, "pass a finite scale within 1e18 of 0");
  require_within("softcap", args.softcap, 1e-18F, 1e+18F, "pass a positive cap, or 0 for none");
  call.score.softcap = args.softcap;
  require_within("alibi_heads", args.alibi_heads, 0, 1073741824);
  call.score.alibi_heads = args.alibi_heads;
  require_within("alibi_first_head", args.alibi_first_head, 0, 1073741824);
  call.score.alibi_first_head = args.alibi_first_head;
  if (is_given(args.sinks))
    call.score.sinks = checked_vector("sinks", args.sinks, any_float, call.heads(), "the number of heads");
  if (is_given(args.bit_mask))
    call.mask.bits = checked_vector("bit_mask", args.bit_mask, DType::uint8, std::nullopt, "");
  if (is_given(args.bit_mask_starts))
    call.mask.bit_starts = checked_vector("bit_mask_starts", args.bit_mask_starts, DType::int32, call.batch.size + 1, "one more than the batch size");
  require_within("block_mask_queries", args.block_mask_queries, 0, 1073741824);
  require_within("block_mask_keys", args.block_mask_keys, 0, 1073741824);
  call.append.rotary.interleaved = args.rotary_interleaved != 0;
  require_within("q_descale_value", args.q_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.q.value = args.q_descale_value;
  require_within("k_descale_value", args.k_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.k.value = args.k_descale_value;
  require_within("v_descale_value", args.v_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.v.value = args.v_descale_value;
  require_within("out_descale_value", args.out_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.out.value = args.out_descale_value;
  call.fast_softmax = args.fast_softmax != 0;
  require_within("dropout_rate", args.dropout_rate, 0.0, 0.9999999999999999, "pass at least 0, and less than 1");
  call.score.dropout_rate = args.dropout_rate;
  if (is_given(args.dropout_seed))
    call.score.dropout_seed = checked_vector("dropout_seed", args.dropout_seed, DType::int64, 1, "since it is a single number");
  require_within("key_block_size", args.key_block_size, 0, 1073741824);
  call.lists.first.block_size = args.key_block_size;
  require_within("extra_key_block_size", args.extra_key_block_size, 0, 1073741824);
  call.lists.extra.block_size = args.extra_key_block_size;
  call.spec.max_scores = is_given(args.max_scores);
  call.spec.bidirectional_ranges = is_given(args.bidirectional_ranges);
  call.spec.softcap = args.softcap != 0;
  call.spec.alibi = is_given(args.alibi_slopes) || args.alibi_heads != 0;
  call.spec.sinks = is_given(args.sinks);
  call.spec.tree_mask = is_given(args.tree_mask);
  call.spec.bit_mask = is_given(args.bit_mask);
  call.spec.bool_mask = is_given(args.bool_mask);
  call.spec.packed_mask = is_given(args.packed_mask);
  call.spec.block_mask = is_given(args.block_mask);
  call.spec.dump = is_given(args.scores) || is_given(args.probabilities);
  call.spec.float_descales = is_given(args.q_descale) || is_given(args.k_descale) || is_given(args.v_descale) || is_given(args.out_descale);
  call.spec.block_descales = args.q_descale_block != 0 || args.k_descale_block != 0;
  call.spec.fast_softmax = args.fast_softmax != 0;
  call.spec.dropout = args.dropout_rate != 0;
  call.spec.key_indices = is_given(args.key_indices);
  call.spec.key_blocks = args.key_block_size != 0 || args.extra_key_block_size != 0;
  call.spec.extra_key_indices = is_given(args.extra_key_indices);
}

void add_tensors(const Call& call, ViewList& list) {
  list.add(call.q);
  list.add(call.q_rope);
  list.add(call.k);
  list.add(call.out);
  list.add(call.lse);
  list.add(call.max_scores);
  list.add(call.workspace);
  list.add(call.fault);
  list.add(call.batch.q_starts);
  list.add(call.batch.kv_starts);
  list.add(call.batch.q_lengths);
  list.add(call.batch.kv_lengths);
  list.add(call.batch.page_table);
  list.add(call.batch.page_starts);
  list.add(call.batch.last_page_lengths);
  list.add(call.batch.kv_batches);
  list.add(call.batch.kv_pads);
  list.add(call.mask.offsets);
  list.add(call.mask.prefixes);
  list.add(call.mask.ranges);
  list.add(call.score.bias);
  list.add(call.score.slopes);
  list.add(call.score.sinks);
  list.add(call.mask.tree);
  list.add(call.mask.tree_positions);
  list.add(call.mask.bits);
  list.add(call.mask.bit_starts);
  list.add(call.mask.booleans);
  list.add(call.mask.packed);
  list.add(call.mask.cells);
  list.add(call.append.k);
  list.add(call.append.v);
  list.add(call.append.rotary.cos);
  list.add(call.append.rotary.sin);
  list.add(call.append.rotary.q_positions);
  list.add(call.append.rotary.k_positions);
  list.add(call.scores);
  list.add(call.probabilities);
  list.add(call.descales.q);
  list.add(call.descales.k);
  list.add(call.descales.v);
  list.add(call.descales.out);
  list.add(call.score.dropout_seed);
  list.add(call.lists.first.indices);
  list.add(call.lists.first.counts);
  list.add(call.lists.last_keys);
  list.add(call.lists.extra_k);
  list.add(call.lists.extra_v);
  list.add(call.lists.extra.indices);
  list.add(call.lists.extra.counts);
}

void add_outputs(const Call& call, ViewList& list) {
  list.add(call.out);
  list.add(call.lse);
  list.add(call.max_scores);
  list.add(call.workspace);
  list.add(call.fault);
  list.add(call.scores);
  list.add(call.probabilities);
}

void read_options(const attnjit_backward_args& args, BackwardCall& call) {
  if (is_given(args.d_sinks))
    call.d_sinks = checked_vector("d_sinks", args.d_sinks, DType::fp32, call.heads(), "the number of heads");
  call.deterministic = args.deterministic != 0;
}

void add_tensors(const BackwardCall& call, ViewList& list) {
  list.add(call.d_out);
  list.add(call.d_lse);
  list.add(call.d_q);
  list.add(call.d_k);
  list.add(call.d_v);
  list.add(call.d_bias);
  list.add(call.d_sinks);
}

void add_outputs(const BackwardCall& call, ViewList& list) {
  list.add(call.d_q);
  list.add(call.d_k);
  list.add(call.d_v);
  list.add(call.d_bias);
  list.add(call.d_sinks);
}

void read_options(const attnjit_append_args& args, AppendCall& call) {
  call.tokens.rotary.interleaved = args.rotary_interleaved != 0;
  require_within("k_descale_value", args.k_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.k.value = args.k_descale_value;
  require_within("v_descale_value", args.v_descale_value, 1e-30F, 1e+30F, "pass a positive number from 1e-30 to 1e30, or a tensor");
  call.descales.v.value = args.v_descale_value;
  if (is_given(args.fault))
    call.fault = checked_vector("fault", args.fault, DType::int32, 1, "since it is a single number");
}

void add_tensors(const AppendCall& call, ViewList& list) {
  list.add(call.k_cache);
  list.add(call.v_cache);
  list.add(call.tokens.k);
  list.add(call.tokens.v);
  list.add(call.slots);
  list.add(call.q);
  list.add(call.tokens.rotary.cos);
  list.add(call.tokens.rotary.sin);
  list.add(call.tokens.rotary.k_positions);
  list.add(call.descales.k);
  list.add(call.descales.v);
  list.add(call.fault);
}

void add_outputs(const AppendCall& call, ViewList& list) {
  list.add(call.k_cache);
  list.add(call.v_cache);
  list.add(call.q);
  list.add(call.fault);
}

void read_options(const attnjit_convert_args& args, ConvertCall& call) {
  call.derives_descale = args.derive_descale != 0;
}

void add_tensors(const ConvertCall& call, ViewList& list) {
  list.add(call.input);
  list.add(call.output);
  list.add(call.input_descale);
  list.add(call.output_descale);
  list.add(call.amax);
}

void add_outputs(const ConvertCall& call, ViewList& list) {
  list.add(call.output);
  list.add(call.amax);
}

void refuse_forward_only(const attnjit_forward_args& args) {
  if (is_given(args.q_rope))
    fail(ErrorCode::unsupported, "q_rope", "given", "join it to q, which then gets the gradient");
  if (is_given(args.page_table))
    fail(ErrorCode::unsupported, "page_table", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.cache_batch_idx))
    fail(ErrorCode::unsupported, "cache_batch_idx", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.k_new))
    fail(ErrorCode::unsupported, "k_new", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.v_new))
    fail(ErrorCode::unsupported, "v_new", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.rotary_cos))
    fail(ErrorCode::unsupported, "rotary_cos", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.scores))
    fail(ErrorCode::unsupported, "scores", "given", "leave it out of a backward call, since it has no gradient");
  if (is_given(args.probabilities))
    fail(ErrorCode::unsupported, "probabilities", "given", "leave it out of a backward call, since it has no gradient");
  if (args.quantize != nullptr)
    fail(ErrorCode::unsupported, "quantize", "given", "train without it");
  if (args.kv_format != nullptr)
    fail(ErrorCode::unsupported, "kv_format", "given", "pass K and V as plain or ragged tensors, since a cache has no gradient");
  if (is_given(args.key_indices))
    fail(ErrorCode::unsupported, "key_indices", "given", "attend with a mask, since sparse attention has no gradient");
}

void refuse_positional_options(const attnjit_forward_args& args) {
  if (is_given(args.cu_seqlens_q)) refuse_beside_key_indices("cu_seqlens_q");
  if (is_given(args.cu_seqlens_k)) refuse_beside_key_indices("cu_seqlens_k");
  if (is_given(args.seqused_q)) refuse_beside_key_indices("seqused_q");
  if (is_given(args.seqused_k)) refuse_beside_key_indices("seqused_k");
  if (args.seqused_k_offset != 0) refuse_beside_key_indices("seqused_k_offset");
  if (args.max_q != 0) refuse_beside_key_indices("max_q");
  if (args.max_k != 0) refuse_beside_key_indices("max_k");
  if (is_given(args.page_table)) refuse_beside_key_indices("page_table");
  if (is_given(args.page_starts)) refuse_beside_key_indices("page_starts");
  if (is_given(args.last_page_lengths)) refuse_beside_key_indices("last_page_lengths");
  if (is_given(args.cache_batch_idx)) refuse_beside_key_indices("cache_batch_idx");
  if (is_given(args.cache_leftpad)) refuse_beside_key_indices("cache_leftpad");
  if (args.causal != 0) refuse_beside_key_indices("causal");
  if (args.mask_alignment != 0) refuse_beside_key_indices("mask_alignment");
  if (args.offset != 0) refuse_beside_key_indices("offset");
  if (is_given(args.offsets)) refuse_beside_key_indices("offsets");
  if (args.has_window != 0 ? args.window_left != -1 : args.window_left != 0) refuse_beside_key_indices("window_left");
  if (args.has_window != 0 ? args.window_right != -1 : args.window_right != 0) refuse_beside_key_indices("window_right");
  if (args.chunk != 0) refuse_beside_key_indices("chunk");
  if (args.key_start != 0) refuse_beside_key_indices("key_start");
  if (args.sink_tokens != 0) refuse_beside_key_indices("sink_tokens");
  if (args.prefix != 0) refuse_beside_key_indices("prefix");
  if (is_given(args.prefixes)) refuse_beside_key_indices("prefixes");
  if (is_given(args.bidirectional_ranges)) refuse_beside_key_indices("bidirectional_ranges");
  if (args.ranges_in_window != 0) refuse_beside_key_indices("ranges_in_window");
  if (is_given(args.bias)) refuse_beside_key_indices("bias");
  if (is_given(args.alibi_slopes)) refuse_beside_key_indices("alibi_slopes");
  if (args.alibi_heads != 0) refuse_beside_key_indices("alibi_heads");
  if (args.alibi_first_head != 0) refuse_beside_key_indices("alibi_first_head");
  if (is_given(args.tree_mask)) refuse_beside_key_indices("tree_mask");
  if (is_given(args.tree_positions)) refuse_beside_key_indices("tree_positions");
  if (is_given(args.bit_mask)) refuse_beside_key_indices("bit_mask");
  if (is_given(args.bit_mask_starts)) refuse_beside_key_indices("bit_mask_starts");
  if (is_given(args.bool_mask)) refuse_beside_key_indices("bool_mask");
  if (is_given(args.packed_mask)) refuse_beside_key_indices("packed_mask");
  if (is_given(args.block_mask)) refuse_beside_key_indices("block_mask");
  if (args.block_mask_queries != 0) refuse_beside_key_indices("block_mask_queries");
  if (args.block_mask_keys != 0) refuse_beside_key_indices("block_mask_keys");
  if (args.score_mod != nullptr) refuse_beside_key_indices("score_mod");
  if (args.mask_mod != nullptr) refuse_beside_key_indices("mask_mod");
  if (args.mod_input_count != 0) refuse_beside_key_indices("mod_input_count");
  if (is_given(args.k_new)) refuse_beside_key_indices("k_new");
  if (is_given(args.v_new)) refuse_beside_key_indices("v_new");
  if (is_given(args.rotary_cos)) refuse_beside_key_indices("rotary_cos");
  if (is_given(args.rotary_sin)) refuse_beside_key_indices("rotary_sin");
  if (args.rotary_interleaved != 0) refuse_beside_key_indices("rotary_interleaved");
  if (is_given(args.rotary_q_positions)) refuse_beside_key_indices("rotary_q_positions");
  if (is_given(args.rotary_k_positions)) refuse_beside_key_indices("rotary_k_positions");
  if (is_given(args.scores)) refuse_beside_key_indices("scores");
  if (is_given(args.probabilities)) refuse_beside_key_indices("probabilities");
  if (args.q_descale_block != 0) refuse_beside_key_indices("q_descale_block");
  if (args.k_descale_block != 0) refuse_beside_key_indices("k_descale_block");
  if (args.quantize != nullptr) refuse_beside_key_indices("quantize");
  if (args.dropout_rate != 0) refuse_beside_key_indices("dropout_rate");
  if (is_given(args.dropout_seed)) refuse_beside_key_indices("dropout_seed");
}

void add_mask_tensors(const Call& call, ViewList& list) {
  list.add(call.fault);
  list.add(call.batch.q_starts);
  list.add(call.batch.kv_starts);
  list.add(call.batch.q_lengths);
  list.add(call.batch.kv_lengths);
  list.add(call.batch.page_table);
  list.add(call.batch.page_starts);
  list.add(call.batch.last_page_lengths);
  list.add(call.batch.kv_batches);
  list.add(call.batch.kv_pads);
  list.add(call.mask.offsets);
  list.add(call.mask.prefixes);
  list.add(call.mask.ranges);
  list.add(call.mask.tree);
  list.add(call.mask.tree_positions);
  list.add(call.mask.bits);
  list.add(call.mask.bit_starts);
  list.add(call.mask.booleans);
  list.add(call.mask.packed);
  list.add(call.mask.cells);
}

}  // namespace attnjit
