// The "shapes" of an attention entry.
#pragma once

#include <span>

#include "config/json_node.hpp"
#include "spec/workload.hpp"

namespace attnjit {

/// Adds each shape to each of the entry's specs.
void read_shapes(const JsonNode& shapes, std::span<const Spec> specs, Workloads& workloads);

}  // namespace attnjit
