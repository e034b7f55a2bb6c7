// The model types that the keys of a config.json do not wholly describe. Some have a feature that
// no key shows. The files of older ones may leave out the defaults of their classes in
// transformers.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace attnjit {

/// What a family does that the common keys do not tell.
enum class Quirk : std::uint8_t {
  none,
  encoder,
  sinks,
  some_sinks,  ///< Only some of its layers have them.
  bias,
  mixes_residuals,  ///< It has a bias, and also attends over the outputs of its earlier blocks.
  qwen,             ///< Its window is off unless a flag turns it on.
  deepseek,
  bloom,
  mpt,
  falcon
};

/// A number is 0 where there is no default.
struct ModelFamily {
  std::string_view type;
  int hidden_size = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool local = false;  ///< It has a window, where the file does not say.
  bool softcap = false;
  Quirk quirk = Quirk::none;
};

// clang-format off
inline constexpr auto model_families = std::to_array<ModelFamily>({
    {.type = "bert",            .hidden_size = 768,  .heads = 12, .quirk = Quirk::encoder},
    {.type = "bloom",           .hidden_size = 64,   .heads = 8,  .quirk = Quirk::bloom},
    {.type = "deepseek_v2",     .hidden_size = 4096, .heads = 32, .quirk = Quirk::deepseek},
    {.type = "deepseek_v3",     .hidden_size = 7168, .heads = 128, .quirk = Quirk::deepseek},
    {.type = "falcon",          .hidden_size = 4544, .heads = 71, .quirk = Quirk::falcon},
    {.type = "gemma",           .hidden_size = 3072, .heads = 16, .kv_heads = 16, .head_dim = 256},
    {.type = "gemma2",          .hidden_size = 2304, .heads = 8,  .kv_heads = 4, .head_dim = 256,
     .local = true, .softcap = true},
    {.type = "gemma3_text",     .hidden_size = 2304, .heads = 8,  .kv_heads = 4, .head_dim = 256,
     .local = true},
    {.type = "gpt2",            .hidden_size = 768,  .heads = 12},
    {.type = "gpt_oss",         .hidden_size = 2880, .heads = 64, .kv_heads = 8, .head_dim = 64,
     .local = true, .quirk = Quirk::sinks},
    {.type = "llama",           .hidden_size = 4096, .heads = 32},
    {.type = "llama4_text",     .hidden_size = 5120, .heads = 40, .kv_heads = 8, .head_dim = 128,
     .local = true},
    {.type = "ministral",       .hidden_size = 4096, .heads = 32, .kv_heads = 8, .local = true},
    {.type = "ministral3",      .hidden_size = 4096, .heads = 32, .kv_heads = 8, .head_dim = 128},
    {.type = "mistral",         .hidden_size = 4096, .heads = 32, .kv_heads = 8, .local = true},
    {.type = "mixtral",         .hidden_size = 4096, .heads = 32, .kv_heads = 8},
    {.type = "modernbert",      .hidden_size = 768,  .heads = 12,
     .local = true, .quirk = Quirk::encoder},
    {.type = "mpt",             .hidden_size = 2048, .heads = 16, .quirk = Quirk::mpt},
    {.type = "phi",             .hidden_size = 2048, .heads = 32},
    {.type = "phi3",            .hidden_size = 3072, .heads = 32},
    {.type = "phimoe",          .hidden_size = 4096, .heads = 32, .kv_heads = 8},
    {.type = "qwen2",           .hidden_size = 4096, .heads = 32, .kv_heads = 32,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen2_5_vl_text", .hidden_size = 8192, .heads = 64, .kv_heads = 8,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen2_moe",       .hidden_size = 2048, .heads = 16, .kv_heads = 16,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen2_vl_text",   .hidden_size = 8192, .heads = 64, .kv_heads = 8,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen3",           .hidden_size = 4096, .heads = 32, .kv_heads = 32, .head_dim = 128,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen3_moe",       .hidden_size = 2048, .heads = 32, .kv_heads = 4,
     .local = true, .quirk = Quirk::qwen},
    {.type = "qwen3_vl_text",   .hidden_size = 4096, .heads = 32, .kv_heads = 32, .head_dim = 128},
    {.type = "roberta",         .hidden_size = 768,  .heads = 12, .quirk = Quirk::encoder},
    {.type = "vit",             .hidden_size = 768,  .heads = 12, .quirk = Quirk::encoder},
    {.type = "xlm-roberta",     .hidden_size = 768,  .heads = 12, .quirk = Quirk::encoder},

    {.type = "deepseek_v4",        .quirk = Quirk::sinks},
    {.type = "flint",              .quirk = Quirk::some_sinks},
    {.type = "granite_swa",        .quirk = Quirk::sinks},
    {.type = "granitemoe_swa",     .quirk = Quirk::sinks},
    {.type = "hy_v4",              .quirk = Quirk::sinks},
    {.type = "inkling_text",       .quirk = Quirk::bias},
    {.type = "inkling2_text",      .quirk = Quirk::mixes_residuals},
    {.type = "inkling2_loop_text", .quirk = Quirk::mixes_residuals},
    {.type = "mimo_v2_flash",      .quirk = Quirk::some_sinks},
    {.type = "t5",                 .quirk = Quirk::bias},
});
// clang-format on

/// The multimodal wrappers whose images are bidirectional, though no key says so.
inline constexpr auto types_with_image_ranges = std::to_array<std::string_view>(
    {"bagel", "gemma3", "molmo2", "molmo3", "moondream3", "paligemma", "shieldgemma2"});

}  // namespace attnjit
