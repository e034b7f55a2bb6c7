// What no family on matrix units can take.
#pragma once

#include <optional>

#include "spec/call.hpp"

namespace attnjit {

template <class Value>
Error family_needs(Family family, std::string field, const Value& value, std::string_view need) {
  return {ErrorCode::unsupported, std::move(field), fmt::to_string(value),
          fmt::format("the {} family needs {}", family_names.of(family), need)};
}

std::optional<Error> matrix_unit_obstacle(Family family, const Spec& spec, int max_backward_dim);

/// Rounds the head dims up, so that every row is a multiple of 16 bytes.
Spec with_whole_pieces(Spec spec);

/// Rows are copied and stored 16 bytes at a time.
std::optional<Error> alignment_obstacle(Family family, const View& view);

}  // namespace attnjit
