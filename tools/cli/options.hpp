// What the verbs take from the command line. Only main.cpp knows the parser.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <attnjit/attnjit.hpp>

#include "harness/reference.hpp"
#include "spec/target.hpp"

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
  std::optional<std::string> dtype;
  std::int64_t batch = 2;
  std::int64_t q_len = 2048;
  std::optional<std::int64_t> kv_len;
  std::int64_t heads = 16;
  std::optional<std::int64_t> kv_heads;
  std::int64_t head_dim = 128;
  std::optional<std::int64_t> v_head_dim;
  std::string mask_name = "none";
  std::string alignment = "bottom-right";
  std::optional<float> scale;

  DType dtype_or(DType fallback) const;
  harness::Sizes sizes() const;
  Mask mask() const;

  /// With no memory behind the tensors.
  ForwardArgs shapes() const;

  /// Refuses bad sizes before anything is allocated for them.
  harness::Problem random_problem(std::uint32_t seed) const;
};

/// The named target; else the GPU's; else, with no GPU, sm_90a.
Target target_or_default(const std::string& name);

}  // namespace attnjit::cli
