// The flags of `warm` and `check`. This is a header so that only one source file compiles the
// parser, which is slow to compile.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/verbs.hpp"
#include "support/parallel.hpp"

namespace attnjit::cli {

inline void add_jobs(CLI::App& command, int& jobs) {
  command.add_option("-j,--jobs", jobs, "Threads; 0 for one on each core")
      ->check(CLI::Range(0, max_jobs));
}

inline void add_deployment_flags(CLI::App& command, DeploymentOptions& options) {
  const auto add_list = [&](const char* flag, std::vector<std::string>& values, const char* help) {
    return command.add_option(flag, values, fmt::format("{}; may repeat", help))
        ->allow_extra_args(false)
        ->default_str("");
  };
  add_list("--target", options.targets, "In place of the file's targets");
  add_jobs(command, options.jobs);

  CLI::Option* model = add_list("--model", options.models, "A config.json, or its folder");
  auto& keys = options.model_keys;
  const auto add_switch = [&](const char* flag, const char* key, const char* help) {
    return command.add_flag_callback(flag, [&keys, key] { keys[key] = {"true"}; }, help);
  };
  for (CLI::Option* option :
       {add_list("--dtype", keys["dtype"], "In place of the model's own"),
        add_list("--kv-dtype", keys["kv_dtype"], "Of the KV cache"),
        add_list("--kv-format", keys["kv_format"], "Of a KV cache that has scales"),
        add_list(
            "--layout", keys["layout"],
            "Of the calls: dense, ragged (any with lengths) or paged; by default all that suit"),
        add_list("--page-size", keys["page_size"], "Of a paged KV cache"),
        add_list("--tensor-parallel", keys["tensor_parallel"], "The ranks that share the heads"),
        add_list("--caller", keys["caller"],
                 "transformers, vllm or sglang, to cover all that it calls"),
        add_switch("--training", "training", "Also cover the backward pass and dropout"),
        add_list("--heads", keys["heads"], "In place of the model's own"),
        add_list("--kv-heads", keys["kv_heads"], "In place of the model's own"),
        add_list("--head-dim", keys["head_dim"], "In place of the model's own"),
        add_list("--v-head-dim", keys["v_head_dim"], "In place of the model's own"),
        add_list("--mask", keys["mask"], "The kinds to cover, in place of the model's own"),
        add_list("--softcap", keys["softcap"], "true or false, in place of the model's own"),
        add_list("--alibi", keys["alibi"], "true or false, in place of the model's own"),
        add_list("--sinks", keys["sinks"], "true or false, in place of the model's own"),
        add_list("--bias", keys["bias"], "true or false, in place of the model's own"),
        add_switch("--tree-mask", "tree_mask", "Also cover speculative trees"),
        add_switch("--lse", "lse",
                   "Also cover calls that are merged by LSE, and so lack the sinks")}) {
    option->needs(model);
  }
}

}  // namespace attnjit::cli
