// A model's heads and head dims.
#pragma once

#include "config/json_node.hpp"
#include "config/model.hpp"
#include "config/model_families.hpp"

namespace attnjit {

/// Sets the model's heads, KV heads and dims from its text config, and notes what it assumed.
void read_heads(const JsonNode& config, const ModelFamily& family, const ModelOverrides& overrides,
                Model& model);

}  // namespace attnjit
