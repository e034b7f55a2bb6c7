// The "attention" entries of a deployment file.
#pragma once

#include <vector>

#include "config/json_node.hpp"
#include "spec/workload.hpp"

namespace attnjit {

struct AttentionEntries {
  std::vector<Spec> specs;  ///< Every combination, once.
  Workloads workloads;
};

/// Refuses too many combinations before it makes them.
AttentionEntries read_attention(const JsonNode& entries);

/// The dtype of a tensor other than Q; unset for "same", which leaves it as usual.
std::optional<DType> read_other_dtype(const JsonNode& node);

}  // namespace attnjit
