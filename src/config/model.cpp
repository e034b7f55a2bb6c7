#include "config/model.hpp"

#include <algorithm>

#include "config/model_config.hpp"
#include "config/model_heads.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_model_file_bytes = 4 << 20;  // Classifiers list thousands of labels.

/// A multimodal model keeps the config of its text model inside its own.
JsonNode text_config_of(const JsonNode& root) {
  const JsonNode outer = value_of(root, {"thinker_config"}).value_or(root);
  return value_of(outer, {"text_config", "llm_config", "language_config"}).value_or(outer);
}

/// Null for a type that is not in the table.
const ModelFamily* find_family(const std::string& type) {
  for (const ModelFamily& family : model_families) {
    if (family.type == type || family.type == type + "_text") return &family;
  }
  return nullptr;
}

std::optional<DType> dtype_of(const JsonNode& root, const JsonNode& config) {
  // A wrapper is loaded as a whole, in its own dtype.
  for (const JsonNode& object : {root, config}) {
    if (const auto node = value_of(object, {"dtype", "torch_dtype"})) {
      const std::string name = normalised(node->text());
      // An 8-bit one would be that of the weights.
      const auto dtype = dtype_names.find(name.starts_with("torch.") ? name.substr(6) : name);
      return dtype && is_float(*dtype) ? dtype : std::nullopt;
    }
  }
  return std::nullopt;
}

enum class Layer : std::uint8_t { global, local, sparse, without_attention };

/// Refuses a kind that it does not know, whose masks could be any.
std::set<Layer> read_layer_types(const JsonNode& layers) {
  constexpr auto kinds = make_names<Layer>({{"full_attention", Layer::global},
                                            {"attention", Layer::global},
                                            {"hybrid", Layer::global},
                                            {"sliding_attention", Layer::local},
                                            {"chunked_attention", Layer::local},
                                            {"hybrid_sliding", Layer::local},
                                            {"indexed_attention", Layer::sparse},
                                            {"deepseek_sparse_attention", Layer::sparse},
                                            {"qwen_sparse_attention", Layer::sparse},
                                            {"minimax_m3_sparse", Layer::sparse},
                                            {"compressed_sparse_attention", Layer::sparse},
                                            {"heavily_compressed_attention", Layer::sparse},
                                            {"linear_attention", Layer::without_attention},
                                            {"mamba", Layer::without_attention},
                                            {"conv", Layer::without_attention},
                                            {"mlp", Layer::without_attention},
                                            {"moe", Layer::without_attention}});
  std::set<Layer> found;
  for (const JsonNode& layer : layers.items()) {
    const auto kind = kinds.find(normalised(layer.text()));
    if (!kind) layer.reject(R"(say which masks this model's layers have, by "mask" in its entry)");
    found.insert(*kind);
  }
  return found;
}

bool has_local_layers(const JsonNode& config, const ModelFamily& family, Model& model) {
  const auto types = value_of(config, {"layer_types"});
  const std::set<Layer> layers = types ? read_layer_types(*types) : std::set{Layer::local};
  if (layers.contains(Layer::sparse) && !model.sparse)
    model.notes.emplace_back("Calls on the keys that its sparse layers choose are not covered");
  const bool has_window =
      is_on(attention_config_of(config),
            {"sliding_window", "sliding_window_size", "attention_window_size",
             "attention_chunk_size", "local_attention", "local_attention_window_len"},
            family.local);
  return has_window && flag_or(config, "use_sliding_window", family.quirk != Quirk::qwen) &&
         (layers.contains(Layer::local) || layers.contains(Layer::sparse));
}

std::optional<SparseLayers> read_sparse_layers(const JsonNode& config) {
  const bool key_blocks = is_on(config, {"index_topk_blocks"}, false);
  if (!key_blocks && !is_on(config, {"index_topk"}, false)) return std::nullopt;
  return SparseLayers{key_blocks,
                      value_of(config, {"compress_rates", "compress_ratios"}).has_value()};
}

enum class Among : std::uint8_t { none, images, all };

/// Gemma 4 has a word for this, where others have a flag.
Among bidirectional_among(const JsonNode& config) {
  const auto node = value_of(config, {"use_bidirectional_attention"});
  if (!node) return Among::none;
  const std::string word = node->is_text() ? normalised(node->text()) : "";
  if (word == "vision") return Among::images;
  return word == "all" || node->boolean() ? Among::all : Among::none;
}

bool shows_image_ranges(const JsonNode& root, const JsonNode& config) {
  const auto type = value_of(root, {"model_type"});
  const bool is_listed =
      type && std::ranges::count(types_with_image_ranges, normalised(type->text())) > 0;
  return flag_or(root, "is_mm_prefix_lm",
                 is_listed || bidirectional_among(config) == Among::images);
}

/// A decoder needs no mask to decode one token, or for a part of its keys that is merged by LSE.
/// Engines also drop a window that is longer than the sequence.
std::set<MaskKind> read_masks(const JsonNode& root, const JsonNode& config,
                              const ModelFamily& family, Model& model) {
  // PaliGemma's text model is bidirectional only over the prompt.
  const bool prefix = word_is(root, "model_type", "paligemma") ||
                      flag_or(attention_config_of(config), "prefix_lm", false);
  const bool is_bidirectional = bidirectional_among(config) == Among::all;
  const bool is_encoder = family.quirk == Quirk::encoder ? !flag_or(config, "is_decoder", false)
                                                         : is_bidirectional && !prefix;
  std::set masks{MaskKind::none};
  if (is_encoder) model.notes.emplace_back("It is an encoder, so no causal call is covered");
  if (!is_encoder) masks.insert(MaskKind::causal);
  if (has_local_layers(config, family, model)) masks.insert(MaskKind::window);
  if (prefix) masks.insert(MaskKind::prefix);
  return masks;
}

ScoreFeatures read_features(const JsonNode& config, const ModelFamily& family) {
  const bool alibi = family.quirk == Quirk::bloom ||
                     word_is(config, "position_embedding_type", "alibi") ||
                     flag_or(attention_config_of(config), "alibi", family.quirk == Quirk::mpt);
  const bool bias = family.quirk == Quirk::bias || family.quirk == Quirk::mixes_residuals ||
                    word_is(config, "position_embedding_type", "relative");
  return {.softcap = {is_on(config, {"attn_logit_softcapping"}, family.softcap)},
          .alibi = {alibi},
          .sinks = {family.quirk == Quirk::sinks || family.quirk == Quirk::some_sinks,
                    family.quirk == Quirk::sinks},
          .bias = {bias}};
}

ScoreFeatures overridden(ScoreFeatures features, const ScoreFeatures& given) {
  for (const auto member : {&ScoreFeatures::softcap, &ScoreFeatures::alibi, &ScoreFeatures::sinks,
                            &ScoreFeatures::bias}) {
    if (!(given.*member).empty()) features.*member = given.*member;
  }
  return features;
}

}  // namespace

Model Model::read(const fs::path& path, const ModelOverrides& overrides) {
  std::error_code ignored;
  const fs::file_type type = fs::status(path, ignored).type();
  const fs::path file = type == fs::file_type::directory ? path / "config.json" : path;
  if (type == fs::file_type::not_found) {
    refuse(path.string(), "not on this machine",
           "name a config.json or its folder; nothing is fetched from a model hub");
  }
  return parse(read_file(file, max_model_file_bytes), file.native(), overrides);
}

Model Model::parse(std::string_view bytes, std::string_view name, const ModelOverrides& overrides) {
  const JsonValue document = parse_json(bytes, name);
  const JsonNode root(document, name);
  const JsonNode config = text_config_of(root);
  const auto own_type = value_of(config, {"model_type"});
  const std::string type =
      normalised((own_type ? *own_type : root.require("model_type", R"("llama")")).text());
  const ModelFamily* known = find_family(type);
  const ModelFamily family = known != nullptr ? *known : ModelFamily{};

  Model model;
  model.type = known != nullptr ? std::string(family.type) : abridged(type);
  model.dtype = dtype_of(root, config);
  read_heads(config, family, overrides, model);
  model.sparse = read_sparse_layers(config);
  model.masks = overrides.masks.empty() ? read_masks(root, config, family, model) : overrides.masks;
  model.features = overridden(read_features(config, family), overrides.features);
  model.has_image_ranges = shows_image_ranges(root, config);
  if (family.quirk == Quirk::mixes_residuals) {
    const JsonNode size = config.require("hidden_size", "4096");
    model.residual_dim = checked_head_dim(size.field(), size.integer());
  }
  model.dropout =
      is_on(config, {"attention_dropout", "attention_probs_dropout_prob", "attn_pdrop"}, false);
  if (known == nullptr) {
    model.notes.emplace_back(
        "Its type is read by the keys that models share, so it is taken for a decoder with no "
        "feature that those do not show, such as sinks; its entry can say otherwise");
  }
  if (value_of(root, {"text_config", "vision_config", "thinker_config"}))
    model.notes.emplace_back("Only its text model is covered");
  return model;
}

}  // namespace attnjit
