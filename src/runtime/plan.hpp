// How a forward call uses the GPU: its thread blocks, and its workspace.
#pragma once

#include <cstddef>

#include "resolve/resolve.hpp"

namespace attnjit {

/// The block mask that a call with element masks derives, if it was given none.
struct DerivedCells {
  std::array<int, View::max_rank> shape{};  ///< With the axes of Q.
  int size = 0;                             ///< Queries and keys of a cell; 0 if there are none.
};

/// Of one attention kernel.
struct Grid {
  int blocks = 0;
  int team = 1;
  int mergers = 0;      ///< Blocks of the merge that follows, for each of these; 0 if none does.
  bool counts = false;  ///< Blocks draw their tiles from a counter.
};

struct LaunchPlan {
  Grid main;
  Grid decodes;  ///< With no blocks, unless the resolution has a kernel for them.
  DerivedCells cells;

  /// The workspace starts with the counter. These are its other parts, and its end.
  std::size_t records_offset = 0;
  std::size_t partials_offset = 0;
  std::size_t cells_offset = 0;
  std::size_t rotated_q_offset = 0;
  std::size_t workspace_bytes = 0;
};

LaunchPlan plan_launch(const Call& call, const Resolution& resolution, int multiprocessors);

/// These hold for any GPU of the target. The size is enough for any call of the same spec with no
/// more queries, where the target tries the `first` family before simt.
bool may_use_workspace(const Call& call, const Resolution& resolution);
std::size_t largest_workspace(const Call& call, Target target, Family first);

}  // namespace attnjit
