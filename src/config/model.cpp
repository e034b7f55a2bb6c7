#include "config/model.hpp"

#include "config/json_node.hpp"
#include "config/model_families.hpp"
#include "spec/spec.hpp"
#include "support/file.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t max_model_file_bytes = 4 << 20;  // Classifiers list thousands of labels.

/// The first of the keys that is there, and not null.
std::optional<JsonNode> value_of(const JsonNode& object,
                                 std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (auto node = object.find(key); node && !node->is_null()) return node;
  }
  return std::nullopt;
}

int count_or(const JsonNode& object, std::initializer_list<std::string_view> keys, int fallback) {
  const auto node = value_of(object, keys);
  return node ? node->count() : fallback;
}

bool flag_or(const JsonNode& object, std::string_view key, bool fallback) {
  const auto node = value_of(object, {key});
  return node ? node->boolean() : fallback;
}

bool word_is(const JsonNode& object, std::string_view key, std::string_view word) {
  const auto node = value_of(object, {key});
  return node && normalised(node->text()).starts_with(word);
}

/// For a size or a cap, which null turns off, whereas leaving it out takes the default.
bool is_on(const JsonNode& object, std::string_view key, bool fallback) {
  const auto node = object.find(key);
  return node ? !node->is_null() && node->number() > 0 : fallback;
}

const ModelFamily& family_of(const JsonNode& root, const JsonNode& config) {
  const auto own_type = value_of(config, {"model_type"});
  const JsonNode node = own_type ? *own_type : root.require("model_type", R"("llama")");
  const std::string type = normalised(node.text());
  std::vector<std::string_view> known;
  for (const ModelFamily& family : model_families) {
    if (family.type == type || family.type == type + "_text") return family;
    known.push_back(family.type);
  }
  node.reject(fmt::format(
      R"(write "attention" entries for this model, or have ATTNJIT_RECORD write them; or {})",
      suggest(type, known)));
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

int kv_heads_of(const JsonNode& config, const ModelFamily& family, int heads) {
  const auto node = config.find("num_key_value_heads");
  if (node) return node->is_null() ? heads : node->count();
  return family.kv_heads > 0 && heads % family.kv_heads == 0 ? family.kv_heads : heads;
}

int head_dim_of(const JsonNode& config, const ModelFamily& family, int heads) {
  const auto node = config.find("head_dim");
  if (node && !node->is_null()) return checked_head_dim(node->field(), node->integer());
  if (!node && family.head_dim > 0) return family.head_dim;
  const int hidden =
      count_or(config, {"n_embed", "hidden_size", "n_embd", "d_model"}, family.hidden_size);
  if (hidden % heads != 0 || hidden / heads > max_head_dim) {
    refuse(config.field(), fmt::format("of hidden size {} with {} heads", hidden, heads),
           R"(correct them, or add "head_dim")");
  }
  return hidden / heads;
}

/// Prefill expands the latent into keys and values. Decode attends to the latent itself.
std::vector<HeadDims> latent_dims(const JsonNode& config) {
  const auto dim = [&](std::string_view key, int fallback) {
    const auto node = value_of(config, {key});
    return node ? checked_head_dim(node->field(), node->integer()) : fallback;
  };
  const int rotary = dim("qk_rope_head_dim", 64);
  const auto with_rotary = [&](int rest) {
    return checked_head_dim(config.field() + "'s head dim", rest + rotary);
  };
  const int latent = dim("kv_lora_rank", 512);
  return {{with_rotary(dim("qk_nope_head_dim", 128)), dim("v_head_dim", 128)},
          {with_rotary(latent), latent}};
}

bool has_local_layers(const JsonNode& config, const ModelFamily& family) {
  constexpr auto is_local = make_names<bool>(
      {{"full_attention", false}, {"sliding_attention", true}, {"chunked_attention", true}});
  if (!is_on(config, family.local_key, family.local)) return false;
  const auto layers = value_of(config, {"layer_types"});
  if (!layers) return true;
  bool local = false;
  for (const JsonNode& layer : layers->items()) local |= layer.one_of(is_local);
  return local;
}

void read_mpt(const JsonNode& config, Model& model) {
  model.alibi = true;
  const auto attention = value_of(config, {"attn_config"});
  if (!attention) return;
  model.alibi = flag_or(*attention, "alibi", true);
  model.prefix = flag_or(*attention, "prefix_lm", false);
  model.local = is_on(*attention, "sliding_window_size", false);
  if (word_is(*attention, "attn_type", "multiquery")) model.kv_heads = 1;
  if (word_is(*attention, "attn_type", "grouped"))
    model.kv_heads = count_or(*attention, {"kv_n_heads"}, model.heads);
}

void apply_quirk(const JsonNode& config, Quirk quirk, Model& model) {
  switch (quirk) {
    case Quirk::encoder:
      model.causal = flag_or(config, "is_decoder", false);
      model.bias = word_is(config, "position_embedding_type", "relative");
      break;
    case Quirk::qwen:
      model.local = model.local && flag_or(config, "use_sliding_window", false);
      break;
    case Quirk::gpt_oss:
      model.sinks = true;
      break;
    case Quirk::bloom:
      model.alibi = true;
      break;
    case Quirk::mpt:
      read_mpt(config, model);
      break;
    case Quirk::falcon: {
      model.alibi = flag_or(config, "alibi", false);
      const bool one = flag_or(config, "multi_query", true) &&
                       !flag_or(config, "new_decoder_architecture", false);
      model.kv_heads = one ? 1 : count_or(config, {"num_kv_heads"}, model.heads);
      break;
    }
    case Quirk::deepseek:
    case Quirk::none:
      break;
  }
}

}  // namespace

Model Model::read(const fs::path& path) {
  std::error_code ignored;
  const fs::file_type type = fs::status(path, ignored).type();
  const fs::path file = type == fs::file_type::directory ? path / "config.json" : path;
  if (type == fs::file_type::not_found) {
    refuse(path.string(), "not on this machine",
           "name a config.json or its folder; nothing is fetched from a model hub");
  }
  return parse(read_file(file, max_model_file_bytes), file.native());
}

Model Model::parse(std::string_view bytes, std::string_view name) {
  const JsonValue document = parse_json(bytes, name);
  const JsonNode root(document, name);
  const JsonNode config = value_of(root, {"text_config"}).value_or(root);
  const ModelFamily& family = family_of(root, config);

  Model model;
  model.type = family.type;
  model.dtype = dtype_of(root, config);
  model.heads = count_or(config, {"num_attention_heads", "n_head", "n_heads"}, family.heads);
  model.kv_heads = kv_heads_of(config, family, model.heads);
  if (family.quirk == Quirk::deepseek) {
    model.dims = latent_dims(config);
  } else {
    const int dim = head_dim_of(config, family, model.heads);
    model.dims = {{dim, dim}};
  }
  // PaliGemma's text model is bidirectional only over the prompt.
  model.prefix = word_is(root, "model_type", "paligemma");
  model.causal = model.prefix || !flag_or(config, "use_bidirectional_attention", false);
  model.local = has_local_layers(config, family);
  model.softcap = is_on(config, "attn_logit_softcapping", family.softcap);
  model.multimodal = value_of(root, {"text_config", "vision_config"}).has_value();
  apply_quirk(config, family.quirk, model);
  if (model.heads % model.kv_heads != 0) {
    refuse(config.field(), fmt::format("of {} heads on {} KV heads", model.heads, model.kv_heads),
           "make the one a multiple of the other");
  }
  return model;
}

}  // namespace attnjit
