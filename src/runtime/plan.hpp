// How a forward call uses the GPU: its thread blocks, and its workspace.
#pragma once

#include <cstddef>

#include "resolve/resolve.hpp"

namespace attnjit {

inline constexpr std::int64_t most_cells = 1 << 20;
inline constexpr std::size_t counter_bytes = 16;

/// Each part of a workspace starts at a multiple of 16 bytes.
inline std::size_t whole_pieces(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

/// The block mask that a call with element masks derives, if it was given none.
struct DerivedCells {
  std::array<int, View::max_rank> shape{};  ///< With the axes of Q.
  int size = 0;                             ///< Queries and keys of a cell; 0 if there are none.

  std::int64_t count() const { return std::int64_t{shape[0]} * shape[1] * shape[2] * shape[3]; }
};

/// Cells as small as a block of keys, or as large as it takes to bound the workspace.
DerivedCells plan_cells(const Call& call);

/// For a kernel that takes whole tiles, on this many multiprocessors.
int unsplit_blocks(const Call& call, const Traits& traits, std::int64_t tiles, int workers);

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
