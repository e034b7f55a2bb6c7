// The flags of a call that add masks of any shape, mods and new keys.
#pragma once

#include <string>
#include <vector>

#include "harness/problem.hpp"

namespace attnjit::cli {

struct ExtraOptions {
  bool tree_mask = false;
  bool bit_mask = false;
  bool bool_mask = false;
  std::vector<int> block_mask;  ///< Empty, or the queries and keys of a cell.
  std::string score_mod, mask_mod;
  std::vector<std::string> mod_inputs;  ///< Each "name=number" or "name=file.npy".
  int append = 0;
  int rotary_dim = 0;
  bool rotary_interleaved = false;

  /// With no memory behind the tensors. The names of mod inputs point into `mods`.
  void describe(ForwardArgs& args, const harness::Sizes& sizes,
                const harness::HostMods& mods) const;

  harness::HostMods mods() const;

  /// With random masks and rotary tables.
  void add_to(harness::Problem& problem, std::uint32_t seed) const;
};

}  // namespace attnjit::cli
