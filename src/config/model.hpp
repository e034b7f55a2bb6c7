// The attention of a model, from its Hugging Face config.json.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "spec/spec.hpp"

namespace attnjit {

/// Each multiplies the kernels of a model.
inline constexpr std::size_t max_head_dims = 8;

struct HeadDims {
  int qk = 0;
  int v = 0;
  bool latent = false;  ///< Of MLA's decode, which attends to the compressed cache itself.

  auto operator<=>(const HeadDims&) const = default;
};

/// Where a model's layers differ in a feature, its set has both values.
struct ScoreFeatures {
  std::set<bool> softcap, alibi, sinks, bias;
};

/// What the layers have that attend only to the keys that an indexer chooses.
struct SparseLayers {
  bool key_blocks = false;
  bool second_cache = false;  ///< Some of them join a window to compressed keys.
};

/// What a model entry says in place of the file. Each part may be empty.
struct ModelOverrides {
  std::optional<int> heads, kv_heads;
  std::set<int> head_dims, v_head_dims;
  std::set<MaskKind> masks;
  ScoreFeatures features;
};

/// Window sizes, scales and slopes are not here, since kernels take them at run time.
struct Model {
  std::string type;
  std::optional<DType> dtype;
  int heads = 0;
  int kv_heads = 0;
  std::set<HeadDims> dims;
  std::set<MaskKind>
      masks;  ///< Those of its layers, and those that a caller may put in their place.
  ScoreFeatures features;
  std::optional<SparseLayers> sparse;
  int residual_dim = 0;            ///< If it mixes whole hidden states by attention, their size.
  bool has_image_ranges = false;   ///< The tokens of an image see each other both ways.
  bool dropout = false;            ///< In training.
  std::vector<std::string> notes;  ///< What was assumed, and what is not covered.

  bool is_decoder() const { return masks.contains(MaskKind::causal); }

  bool has_dims_of(const Spec& call, bool latent) const {
    return dims.contains({call.head_dim, call.v_head_dim, latent});
  }

  /// Whether a call can only be one that attends to MLA's compressed cache itself. The expanded
  /// heads may have the same dims.
  bool is_latent(const Spec& call) const {
    return has_dims_of(call, true) && !has_dims_of(call, false);
  }

  /// From the file, or the folder that holds it.
  static Model read(const std::filesystem::path& path, const ModelOverrides& overrides);

  /// `name` is for messages.
  static Model parse(std::string_view bytes, std::string_view name,
                     const ModelOverrides& overrides);
};

}  // namespace attnjit
