// What the verbs take from the command line. They know nothing of the parser.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <attnjit/attnjit.hpp>

#include "cli/generated/plain_flags.hpp"
#include "cli/list_options.hpp"
#include "harness/device_problem.hpp"
#include "harness/outline.hpp"
#include "resolve/resolve.hpp"

namespace attnjit::cli {

struct CommonOptions {
  bool json = false;
  std::string config;
  std::string cache_dir;
  std::string family;

  RuntimeOptions runtime() const;
};

/// One attention call, described by flags.
struct CallOptions {
  PlainFlags plain;  ///< Those that the option table declares. The rest take some logic.
  std::optional<std::string> dtype, kv_dtype, v_dtype, out_dtype;
  std::vector<int> descale_blocks;  ///< Empty, or the queries and keys that share a descale.
  bool float_descales = false;
  std::int64_t batch = 2;
  std::int64_t q_len = 2048;
  std::optional<std::int64_t> kv_len;
  std::int64_t heads = 16;
  std::optional<std::int64_t> kv_heads;
  std::int64_t head_dim = 128;
  std::optional<std::int64_t> v_head_dim;
  std::string mask_name = "none";
  std::string alignment = "bottom-right";
  std::vector<int> window;  ///< Empty, or left and right.
  std::vector<int> ranges;  ///< The two ends of each bidirectional range, for every sequence.
  std::string layout = "dense";
  std::optional<int> page_size;
  bool compressed_table = false;
  std::vector<int> q_lens, kv_lens;
  bool v_in_k = false;
  int q_rope_dim = 0;
  bool alibi = false;
  bool bias = false;
  bool tree_mask = false;
  bool bit_mask = false;
  bool bool_mask = false;
  bool packed_mask = false;
  std::vector<int> block_mask;          ///< Empty, or the queries and keys of a cell.
  std::vector<std::string> mod_inputs;  ///< Each is "name=number" or "name=file.npy".
  ListOptions lists;
  int append = 0;
  int rotary_dim = 0;
  bool backward = false;

  harness::Sizes sizes() const;
  harness::Storage storage() const;
  KvFormat kv_format() const;
  bool has_mods() const;

  /// The call, with no memory behind its tensors. Q has the dtype `fallback` unless a flag says
  /// otherwise. The names of the mods' inputs are valid until the next of these calls.
  ForwardArgs shapes() const { return shapes(DType::bf16, sizes()); }
  ForwardArgs shapes(DType fallback, const harness::Sizes& size) const;

  /// Refuses bad sizes before anything is allocated for them.
  harness::Problem random_problem(std::uint32_t seed) const;

  /// Completes a problem that has only Q, K and V, as `outline`, a result of shapes(), describes.
  harness::Problem completed(harness::Problem problem, const ForwardArgs& outline,
                             std::uint32_t seed) const;

  harness::DeviceProblem upload(const harness::Problem& problem) const;

  /// The gradient of the output that upload() gives a backward call.
  static harness::Upstream upstream(const harness::Problem& problem);

  /// Picks the kernel of the forward call, or with `backward` that of its backward pass.
  Resolution resolve(const ForwardArgs& args, Target target, const Forced& forced) const;
  Traits kernel_on_gpu(const ForwardArgs& args, const CommonOptions& common) const;

 private:
  mutable std::map<std::string, harness::Array> mod_values_;  ///< As shapes() read them.
};

/// The named target; else the GPU's; else, with no GPU, sm_90a.
Target target_or_default(const std::string& name);

}  // namespace attnjit::cli
