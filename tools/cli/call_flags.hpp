// The flags that describe a call, beyond those of the option table. This is a header so that only
// one source file compiles the parser, which is slow to compile.
#pragma once

#include <vector>

#include <CLI/CLI.hpp>

#include "cli/options.hpp"
#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit::cli {

inline CLI::Range positive_count() { return {std::int64_t{1}, View::max_extent}; }

/// Adds a flag that takes two numbers.
inline CLI::Option* add_pair(CLI::App& command, const char* flag, std::vector<int>& pair,
                             const char* help) {
  return command.add_option(flag, pair, help)->expected(2)->default_str("");
}

inline void add_dtype_flags(CLI::App& command, CallOptions& call) {
  command.add_option("--dtype", call.dtype,
                     "fp16, bf16, fp32, fp8_e4m3, fp8_e5m2, their _fnuz kinds or int8; by default "
                     "bf16, or that of the files");
  command.add_option("--kv-dtype", call.kv_dtype, "By default --dtype");
  command.add_option("--v-dtype", call.v_dtype, "By default --kv-dtype");
  command.add_option("--out-dtype", call.out_dtype, "By default the float of Q or V, else bf16");
  add_pair(command, "--descale-blocks", call.descale_blocks,
           "The queries and keys that share a descale")
      ->check(positive_count());
  command.add_flag("--float-descales", call.float_descales,
                   "Give 16-bit and 32-bit tensors descales too");
}

inline void add_layout_flags(CLI::App& command, CallOptions& call) {
  command.add_option("--layout", call.layout, "dense, ragged or paged");
  command.add_option("--page-size", call.page_size, "By default 16")->check(positive_count());
  command.add_flag("--compressed-table", call.compressed_table,
                   "Give the pages as one list, with starts");
  command.add_option("--q-lens", call.q_lens, "The used queries of each sequence")->default_str("");
  command.add_option("--kv-lens", call.kv_lens, "The used keys of each sequence")->default_str("");
  command.add_flag("--v-in-k", call.v_in_k, "V is the first columns of K, as in MLA");
  command.add_option("--q-rope-dim", call.q_rope_dim, "Pass the last columns of Q as q_rope")
      ->check(positive_count());
  command
      .add_option("--append", call.append, "The last keys, which the call writes into the cache")
      ->check(positive_count());
  command.add_option("--rotary-dim", call.rotary_dim, "Rotate this many columns by random angles")
      ->check(positive_count())
      ->needs("--append");
}

inline void add_mask_flags(CLI::App& command, CallOptions& call) {
  command.add_option("--mask", call.mask_name, "none or causal");
  command.add_option("--align", call.alignment,
                     "Where the queries stand among the keys: bottom-right or top-left");
  add_pair(command, "--window", call.window, "Keys seen to the left and right; -1 for all");
  command
      .add_option("--bidirectional-ranges", call.ranges,
                  "The first key of each, and the key after its last")
      ->default_str("");
  command.add_flag("--tree-mask", call.tree_mask, "A random mask over the last keys");
  command.add_flag("--bit-mask", call.bit_mask, "A random mask of packed bits");
  command.add_flag("--bool-mask", call.bool_mask, "A random mask of booleans");
  command.add_flag("--packed-mask", call.packed_mask, "A random mask with 32 keys in a word");
  add_pair(command, "--block-mask", call.block_mask,
           "Hide random cells of this many queries and keys")
      ->check(positive_count());
}

inline void add_list_flags(CLI::App& command, ListOptions& lists) {
  const auto add_count = [&](const char* flag, int& count, const char* help) {
    return command.add_option(flag, count, help)->check(positive_count());
  };
  CLI::Option* sparse = add_count("--key-indices", lists.indices,
                                  "Sparse attention, with this many random indices in a list");
  command.add_flag("--key-counts", lists.counts, "A random length for each list")->needs(sparse);
  add_count("--key-block-size", lists.block_size, "The keys that an index names")->needs(sparse);
  command.add_flag("--last-keys", lists.last_keys, "Each query sees only a part of one block")
      ->needs("--key-block-size");
  add_count("--extra-key-indices", lists.extra_indices,
            "Indices into a second cache, which has half of the keys")
      ->needs(sparse);
  add_count("--extra-key-block-size", lists.extra_block_size, "The keys that one of those names")
      ->needs("--extra-key-indices");
}

/// Returns the options that give the shape.
inline std::vector<CLI::Option*> add_call_flags(CLI::App& command, CommonOptions& common,
                                                CallOptions& call) {
  command.add_option("--family", common.family, "Force hopper, warp or simt");
  add_dtype_flags(command, call);
  add_layout_flags(command, call);
  add_mask_flags(command, call);
  add_list_flags(command, call.lists);
  call.plain.add_to(command);
  command.add_flag("--alibi", call.alibi, "ALiBi, with the default slopes");
  command.add_flag("--bias", call.bias, "A random bias of [q_len, kv_len]");
  command.add_option("--mod-input", call.mod_inputs, "NAME=NUMBER or NAME=FILE.npy; may repeat")
      ->allow_extra_args(false)
      ->default_str("");
  command.add_flag("--backward", call.backward, "The gradients, of a random dO");
  command.get_option("--rotary-interleaved")->needs("--rotary-dim");
  command.get_option("--ranges-in-window")->needs("--bidirectional-ranges");
  for (const char* flag : PlainFlags::of_backward) command.get_option(flag)->needs("--backward");

  const CLI::Range size(std::int64_t{0}, View::max_extent);
  const CLI::Range count = positive_count();
  const CLI::Range dim(1, max_head_dim);
  return {command.add_option("--batch", call.batch, "Sequences")->check(size),
          command.add_option("--q-len", call.q_len, "Queries in a sequence")->check(size),
          command.add_option("--kv-len", call.kv_len, "Keys in a sequence; by default --q-len")
              ->check(size),
          command.add_option("--heads", call.heads, "Query heads")->check(count),
          command.add_option("--kv-heads", call.kv_heads, "By default --heads")->check(count),
          command.add_option("--head-dim", call.head_dim, "The head dim of Q and K")->check(dim),
          command.add_option("--v-head-dim", call.v_head_dim, "By default --head-dim")->check(dim)};
}

}  // namespace attnjit::cli
