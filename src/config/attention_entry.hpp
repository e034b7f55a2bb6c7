// The "attention" entries of a deployment file.
#pragma once

#include <vector>

#include "config/json_node.hpp"
#include "spec/spec.hpp"

namespace attnjit {

/// Every combination, once. Refuses too many before it makes them.
std::vector<Spec> read_attention(const JsonNode& entries);

}  // namespace attnjit
