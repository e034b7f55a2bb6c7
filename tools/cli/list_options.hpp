// The flags of sparse attention. All the queries of the batch become one run of tokens, and each
// names keys of its own sequence. With a second cache, that has half of the keys.
#pragma once

#include "harness/device_problem.hpp"

namespace attnjit::cli {

struct ListOptions {
  int indices = 0;  ///< In each list; 0 for a call that is not sparse.
  int block_size = 1;
  int extra_indices = 0;
  int extra_block_size = 1;
  bool counts = false;
  bool last_keys = false;

  /// Turns the outline of a batch into that of its sparse call.
  void add_to(ForwardArgs& args, const harness::Sizes& size, const harness::Storage& stored) const;

  /// Makes one sequence of the problem's, and draws its lists.
  void add_to(harness::Problem& problem, std::uint32_t seed) const;
};

}  // namespace attnjit::cli
