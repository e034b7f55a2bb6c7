// The flags that describe a call. A header, since the parser is slow to compile.
#pragma once

#include <vector>

#include <CLI/CLI.hpp>

#include "cli/options.hpp"
#include "spec/spec.hpp"
#include "spec/view.hpp"

namespace attnjit::cli {

inline void add_extra_flags(CLI::App& command, ExtraOptions& extras) {
  const CLI::Range count(std::int64_t{1}, View::max_extent);
  command.add_flag("--tree-mask", extras.tree_mask, "A random mask over the last keys");
  command.add_flag("--bit-mask", extras.bit_mask, "A random mask of packed bits");
  command.add_flag("--bool-mask", extras.bool_mask, "A random mask of booleans");
  command
      .add_option("--block-mask", extras.block_mask,
                  "Hide random cells of this many queries and keys")
      ->expected(2)
      ->check(count)
      ->default_str("");
  command.add_option("--score-mod", extras.score_mod, "C++ that returns a new score");
  command.add_option("--mask-mod", extras.mask_mod, "C++ that returns whether a key is seen");
  command.add_option("--mod-input", extras.mod_inputs, "NAME=NUMBER or NAME=FILE.npy; may repeat")
      ->allow_extra_args(false)
      ->default_str("");
  CLI::Option* append = command
                            .add_option("--append", extras.append,
                                        "The last keys, which the call writes into the cache")
                            ->check(count);
  CLI::Option* rotary = command
                            .add_option("--rotary-dim", extras.rotary_dim,
                                        "Rotate this many columns by random angles")
                            ->check(count)
                            ->needs(append);
  command
      .add_flag("--rotary-interleaved", extras.rotary_interleaved, "Pair neighbours, not halves")
      ->needs(rotary);
}

/// Returns the options that give the shape.
inline std::vector<CLI::Option*> add_call_flags(CLI::App& command, CommonOptions& common,
                                                CallOptions& call) {
  const CLI::Range size(std::int64_t{0}, View::max_extent);
  const CLI::Range count(std::int64_t{1}, View::max_extent);
  const CLI::Range dim(1, max_head_dim);
  command.add_option("--family", common.family, "Force hopper, warp or simt");
  command.add_option("--dtype", call.dtype,
                     "fp16, bf16, fp32, fp8_e4m3, fp8_e5m2, their _fnuz kinds or int8; by default "
                     "bf16, or that of the files");
  command.add_option("--kv-dtype", call.kv_dtype, "By default --dtype");
  command.add_option("--v-dtype", call.v_dtype, "By default --kv-dtype");
  command.add_option("--out-dtype", call.out_dtype, "By default the float of Q or V, else bf16");
  command
      .add_option("--descale-blocks", call.descale_blocks,
                  "The queries and keys that share a descale")
      ->expected(2)
      ->check(count)
      ->default_str("");
  command.add_option("--mask", call.mask_name, "none or causal");
  command.add_option("--align", call.alignment,
                     "Of the queries among the keys: bottom-right or top-left");
  command.add_option("--offset", call.mask_numbers.offset,
                     "With top-left, the position of query 0");
  command.add_option("--window", call.window, "Keys seen to the left and right; -1 for all")
      ->expected(2)
      ->default_str("");
  command.add_option("--chunk", call.mask_numbers.chunk,
                     "Queries see only their own chunk of keys");
  command.add_option("--prefix", call.mask_numbers.prefix, "Keys that every query sees");
  command.add_option("--sink-tokens", call.mask_numbers.sink_tokens, "Keys that escape the window");
  command.add_option("--layout", call.layout, "dense, ragged or paged");
  command.add_option("--page-size", call.page_size, "By default 16")->check(count);
  command.add_option("--softcap", call.softcap, "0 for none");
  command.add_flag("--alibi", call.alibi, "With the default slopes");
  command.add_flag("--sinks", call.sinks, "A random sink for each head");
  command.add_flag("--bias", call.bias, "A random bias of [q_len, kv_len]");
  command.add_flag("--batch-invariant", call.batch_invariant,
                   "Make a sequence's bits independent of the batch");
  command.add_option("--q-lens", call.q_lens, "The used queries of each sequence")->default_str("");
  command.add_option("--kv-lens", call.kv_lens, "The used keys of each sequence")->default_str("");
  command.add_flag("--compressed-table", call.compressed_table,
                   "Give the pages as one list, with starts");
  command.add_flag("--v-in-k", call.v_in_k, "V is the first columns of K, as in MLA");
  add_extra_flags(command, call.extras);
  command.add_option("--dropout", call.dropout, "The share of the weights to drop");
  CLI::Option* backward =
      command.add_flag("--backward", call.backward, "The gradients, of a random dO");
  command.add_flag("--deterministic", call.deterministic, "Repeated gradients have the same bits")
      ->needs(backward);
  command.add_option("--score-mod-derivative", call.score_mod_derivative, "C++ that returns it")
      ->needs(backward);
  command.add_option("--scale", call.scale, "By default 1 / sqrt(head dim)");
  return {command.add_option("--batch", call.batch, "Sequences")->check(size),
          command.add_option("--q-len", call.q_len, "Queries in a sequence")->check(size),
          command.add_option("--kv-len", call.kv_len, "Keys in a sequence; by default --q-len")
              ->check(size),
          command.add_option("--heads", call.heads, "Query heads")->check(count),
          command.add_option("--kv-heads", call.kv_heads, "By default --heads")->check(count),
          command.add_option("--head-dim", call.head_dim, "Of Q and K")->check(dim),
          command.add_option("--v-head-dim", call.v_head_dim, "By default --head-dim")->check(dim)};
}

}  // namespace attnjit::cli
