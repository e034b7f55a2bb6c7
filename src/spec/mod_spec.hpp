// What is compiled in of a score_mod and a mask_mod: their source, and the types of their inputs.
#pragma once

#include <compare>
#include <string>
#include <vector>

#include "spec/dtype.hpp"
#include "support/json.hpp"

namespace attnjit {

struct ModInputType {
  std::string name;
  DType dtype = DType::fp32;
  int rank = 0;  ///< 0 for a number.

  /// Reads a declaration such as "fp32 cap" for a number, or "int32[:,:] ids" for a tensor of two
  /// axes.
  static ModInputType parse(std::string_view field, std::string_view declaration);

  /// The declaration without the name.
  std::string text() const;

  auto operator<=>(const ModInputType&) const = default;
};

/// A `name.derivative(...) += x` in a score_mod's derivative.
struct DerivativeStatement {
  std::size_t arguments;  ///< Where they begin in the source.
  std::size_t input;
};

// NOLINTBEGIN(readability-redundant-member-init)
struct ModSpec {
  std::string score{};
  std::string mask{};
  std::vector<ModInputType> inputs{};  ///< Sorted by name.
  std::string derivative{};            ///< The score_mod's derivative by its score.

  bool empty() const { return score.empty() && mask.empty(); }

  /// False only where the mask_mod is the same for all heads.
  bool mask_names_head() const;

  /// In the order of the source.
  std::vector<DerivativeStatement> statements() const;

  /// Keeps the inputs sorted, and returns the new one's index. `field` is for messages.
  std::size_t add_input(std::string_view field, ModInputType input);

  /// The keys that a deployment entry has for these mods.
  Json json() const;

  /// Hex digits that tell these mods from others.
  std::string digest() const;

  auto operator<=>(const ModSpec&) const = default;
};
// NOLINTEND(readability-redundant-member-init)

/// Where `name` next stands in a mod's source as a whole word, or npos.
std::size_t find_name(const std::string& source, std::string_view name, std::size_t from = 0);

std::string checked_mod_source(std::string_view field, std::string_view source);

}  // namespace attnjit
