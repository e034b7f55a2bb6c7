// The attention of a model, from its Hugging Face config.json.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "spec/dtype.hpp"

namespace attnjit {

struct HeadDims {
  int qk = 0;
  int v = 0;
};

/// Window sizes, scales and slopes are not here, since kernels take them at run time.
struct Model {
  std::string_view type;
  std::optional<DType> dtype;
  int heads = 0;
  int kv_heads = 0;
  std::vector<HeadDims> dims;  ///< Two where decode differs from prefill.
  bool causal = true;
  bool local = false;  ///< Some layers have a window or chunks.
  bool prefix = false;
  bool softcap = false;
  bool alibi = false;
  bool sinks = false;
  bool bias = false;
  bool multimodal = false;  ///< The rest is of its text model alone.

  /// From the file, or the folder that holds it.
  static Model read(const std::filesystem::path& path);

  /// `name` is for messages.
  static Model parse(std::string_view bytes, std::string_view name);
};

}  // namespace attnjit
