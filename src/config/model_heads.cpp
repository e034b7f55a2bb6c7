#include "config/model_heads.hpp"

#include "config/model_config.hpp"

namespace attnjit {
namespace {

/// The config as one layer sees it, which may have values of its own.
class LayerConfig {
 public:
  LayerConfig(const JsonNode& config, const std::optional<JsonNode>& own, Model& model)
      : config_(config), own_(own), model_(model) {}

  std::optional<JsonNode> find(Synonyms keys) const {
    const auto node = own_ ? value_of(*own_, keys) : std::nullopt;
    return node ? node : value_of(config_, keys);
  }

  /// `fallback` is the default of a known type, or 0. `key_of_entry` can stand in for the value.
  int count(Synonyms keys, int fallback, std::string_view key_of_entry) const {
    if (const auto node = find(keys)) return node->count();
    if (fallback == 0) {
      refuse(config_.field(), fmt::format(R"(without "{}")", *keys.begin()),
             fmt::format(R"(if the model has attention, give "{}" in its entry, or write )"
                         R"("attention" entries, or have ATTNJIT_RECORD write them)",
                         key_of_entry));
    }
    if (!own_) {
      model_.notes.push_back(
          fmt::format("It omits {}, which is taken to be {}", *keys.begin(), fallback));
    }
    return fallback;
  }

  int dim(Synonyms keys, int fallback) const {
    const auto node = find(keys);
    return node ? checked_head_dim(node->field(), node->integer())
                : count(keys, fallback, "head_dim");
  }

  const JsonNode& whole() const { return config_; }

 private:
  const JsonNode& config_;
  std::optional<JsonNode> own_;
  Model& model_;
};

int read_kv_heads(const JsonNode& config, const ModelFamily& family, int heads) {
  if (family.quirk == Quirk::falcon) {
    const bool one =
        flag_or(config, "multi_query", true) && !flag_or(config, "new_decoder_architecture", false);
    return one ? 1 : count_or(config, {"num_kv_heads"}, heads);
  }
  if (const auto attention = value_of(config, {"attn_config"})) {
    if (word_is(*attention, "attn_type", "multiquery")) return 1;
    if (family.quirk != Quirk::mpt || word_is(*attention, "attn_type", "grouped"))
      return count_or(*attention, {"kv_n_heads"}, heads);
  }
  if (const auto node = config.find("num_key_value_heads"))
    return node->is_null() ? heads : node->count();
  if (flag_or(config, "multi_query", false)) return 1;
  return family.kv_heads > 0 && heads % family.kv_heads == 0 ? family.kv_heads : heads;
}

int read_head_dim(const LayerConfig& layer, const ModelFamily& family, int heads) {
  const Synonyms keys{"attention_head_dim", "head_dim", "kv_channels", "d_kv"};
  if (layer.find(keys)) return layer.dim(keys, 0);
  if (family.head_dim > 0 && !layer.whole().find("head_dim"))
    return layer.dim({"head_dim"}, family.head_dim);
  // Bloom's older files have the first key beside a hidden_size that means something else.
  const auto older = layer.find({"n_embed"});
  const int hidden =
      older ? older->count()
            : layer.count({"hidden_size", "n_embd", "d_model"}, family.hidden_size, "head_dim");
  if (hidden % heads != 0 || hidden / heads > max_head_dim) {
    refuse(layer.whole().field(), fmt::format("of hidden size {} with {} heads", hidden, heads),
           R"(correct them, or add "head_dim")");
  }
  return hidden / heads;
}

/// Prefill expands the latent into keys and values. Decode attends to the latent itself.
std::set<HeadDims> read_latent_dims(const LayerConfig& layer, const ModelFamily& family) {
  const auto dim = [&](std::string_view key, int in_deepseek) {
    return layer.dim({key}, family.quirk == Quirk::deepseek ? in_deepseek : 0);
  };
  const int rotary = dim("qk_rope_head_dim", 64);
  const auto with_rotary = [&](int rest) {
    return checked_head_dim(layer.whole().field() + "'s head dim", rest + rotary);
  };
  const int latent = dim("kv_lora_rank", 512);
  return {{with_rotary(dim("qk_nope_head_dim", 128)), dim("v_head_dim", 128)},
          {with_rotary(latent), latent, true}};
}

std::set<HeadDims> read_dims(const LayerConfig& layer, const ModelFamily& family, int heads) {
  if (family.quirk == Quirk::deepseek || layer.find({"kv_lora_rank"}))
    return read_latent_dims(layer, family);
  const int dim = read_head_dim(layer, family, heads);
  std::set<HeadDims> dims{{dim, layer.find({"v_head_dim"}) ? layer.dim({"v_head_dim"}, 0) : dim}};
  // These are for only the layers with no window, and for only those with one.
  for (const std::string_view key : {"global_head_dim", "swa_head_dim"}) {
    if (!layer.find({key})) continue;
    const int own = layer.dim({key}, 0);
    dims.insert({own, own == dim ? dims.begin()->v : own});
  }
  return dims;
}

std::set<HeadDims> with_v_head_dims(const std::set<HeadDims>& dims, const std::set<int>& of_v) {
  if (of_v.empty()) return dims;
  std::set<HeadDims> all;
  for (const HeadDims& each : dims) {
    for (const int v : of_v) all.insert(each.latent ? each : HeadDims{each.qk, v});
  }
  return all;
}

}  // namespace

void read_heads(const JsonNode& config, const ModelFamily& family, const ModelOverrides& overrides,
                Model& model) {
  const LayerConfig usual(config, std::nullopt, model);
  const Synonyms head_keys{"num_attention_heads", "n_head", "n_heads", "decoder_attention_heads",
                           "attention_heads"};
  model.heads = overrides.heads ? *overrides.heads : usual.count(head_keys, family.heads, "heads");
  model.kv_heads =
      overrides.kv_heads ? *overrides.kv_heads : read_kv_heads(config, family, model.heads);
  if (model.heads % model.kv_heads != 0) {
    refuse(config.field(), fmt::format("of {} heads on {} KV heads", model.heads, model.kv_heads),
           "make the one a multiple of the other");
  }

  for (const int dim : overrides.head_dims) model.dims.insert({dim, dim});
  if (model.dims.empty()) {
    model.dims = read_dims(usual, family, model.heads);
    const auto layers = value_of(config, {"per_layer_config"});
    for (const JsonNode& own : layers ? layers->values() : std::vector<JsonNode>{}) {
      const LayerConfig layer(config, own, model);
      model.dims.merge(read_dims(layer, family, count_or(own, head_keys, model.heads)));
      if (model.dims.size() > max_head_dims)
        own.reject(fmt::format("keep all layers to {} head dims", max_head_dims));
    }
  }
  model.dims = with_v_head_dims(model.dims, overrides.v_head_dims);
}

}  // namespace attnjit
