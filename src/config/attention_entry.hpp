// The "attention" entries of a deployment file.
#pragma once

#include <vector>

#include "config/json_node.hpp"
#include "spec/spec.hpp"

namespace attnjit {

/// Every combination, once. Refuses too many before it makes them.
std::vector<Spec> read_attention(const JsonNode& entries);

/// The dtype of a tensor other than Q; unset for "same", which leaves it as usual.
std::optional<DType> read_other_dtype(const JsonNode& node);

}  // namespace attnjit
