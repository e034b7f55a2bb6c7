// A call runs as a list of steps, each of which launches one kernel.
#pragma once

#include <optional>

#include "abi/backward.hpp"
#include "families/launcher.hpp"
#include "families/tiles.hpp"
#include "families/traits.hpp"
#include "spec/backward_call.hpp"

namespace attnjit {

/// A backward kernel that stores dS takes its call in rounds, each of which fits a bounded room.
/// Any other has one round.
struct Rounds {
  int kv_heads = 0;  ///< The most that a round takes. With 0, the one round takes them all.
  int turns = 1;     ///< Rounds with the same heads take a sequence's tiles of queries in turn.
  /// They take only the sequences that have so many keys.
  int min_keys = 0, max_keys = View::max_extent;

  int kv_heads_of(const Call& call) const { return kv_heads > 0 ? kv_heads : call.kv_heads(); }
  int count(const Call& call) const {
    return kv_heads > 0 ? (call.kv_heads() + kv_heads - 1) / kv_heads * turns : 1;
  }

  /// Whether the sequences above `max_keys` are left to another pass.
  bool leave_long_sequences() const { return max_keys < View::max_extent; }

  bool operator==(const Rounds&) const = default;
};

/// A main kernel, and the sequences of a call that it takes. Most calls have one pass.
struct Pass {
  Traits traits;
  Tiles tiles{};
  int min_q_rows = 0;
  int max_q_rows = View::max_extent;
  int number = 0;  ///< Its place among the call's passes, each of which has its own trace records.
  bool evaluates_mask = false;  ///< A kernel before it evaluates the element masks for all heads.
  bool skips_plan = false;  ///< Its kernel could take a plan, but its tiles would not repay one.
  int sum_parts = 0;        ///< The CTAs that share a block of keys, if the kernel splits its sums.
  Rounds rounds{};          // NOLINT(readability-redundant-member-init)

  bool has_plan() const { return traits.is_planned() && !skips_plan; }
};

/// A call, and the SMs that it runs on.
struct Job {
  const Call& call;
  const BackwardCall* backward;  ///< Null in a forward call. Otherwise `call` is its `forward`.
  int all_sms;                   ///< Those of the context.
  int sms;                       ///< Those that `sm_margin` leaves to the main kernels.
  const Job* given = nullptr;    ///< The caller's own, if this one is that of a Repacking.
};

struct Grid {
  int ctas = 0;             ///< With none, the kernel is loaded but not launched.
  int parts = 1;            ///< Into which the keys of a dense batch are split.
  int partial_rows = 0;     ///< The most partial results that it writes. With none, nothing merges.
  int whole_sequences = 0;  ///< The first ones of a dense batch, which are not split.
};

struct StepSize {
  Grid grid;
  std::size_t workspace_bytes = 0;
};

/// What a call's kernels are launched with. A step that prepares something for those after it, such
/// as a rotated Q, puts it here, so the later steps need not know which ran before them.
struct Arguments {
  View q;
  View q_rope;                    ///< Not given if `q` has all the columns.
  device::BackwardParams params;  ///< A forward call uses only `params.forward`.
  View widened_k{}, widened_v{};  // NOLINT(readability-redundant-member-init)
  device::TransposedValues transposed_v{};
};

/// All that a step needs in order to launch its kernel.
struct Dispatch {
  const Job& job;
  const Pass& pass;
  const Grid& grid;
  char* workspace;  ///< The step's own part, aligned to 16 bytes. It lasts until the call ends.
  Arguments& arguments;
  Launcher launcher;
  int round = 0;

  void launch(void* params, Start start = Start::in_order) const {
    launcher.launch(grid.ctas, params, start);
  }

  /// Where the pass notes its tiles, if the call is traced.
  device::TraceParams trace() const {
    device::TraceParams own = job.call.trace;
    if (job.call.is_traced()) own.records += std::ptrdiff_t{pass.number} * own.capacity;
    return own;
  }

  /// For a helper that fills the GPU. If it started early beside an `sm_margin`, it would wait on
  /// the SMs that are to stay free.
  Start early_start() const {
    return pass.traits.target.is_hopper() && job.call.sm_margin == 0 ? Start::early
                                                                     : Start::in_order;
  }
};

/// One kind of launch. `warm`, `query` and the call itself all read these, so a new helper kernel
/// is one of them and its place in a list.
struct StepType {
  /// Whether any call with this main kernel may take the step.
  bool (*serves)(const Traits& main) = [](const Traits& /*main*/) { return true; };

  /// The kernel that it launches, which by default is the main one.
  Traits (*kernel)(const Traits& main) = [](const Traits& main) { return main; };

  /// Empty if this call has no use for it.
  std::optional<StepSize> (*size)(const Job& job, const Pass& pass);

  /// Enough for any call of the same spec with no more queries, sequences and heads, on any GPU of
  /// the target. In a forward call it must hold for all of the family's kernels for the spec.
  std::size_t (*max_workspace)(const Call& call, const Traits& main) =
      [](const Call& /*call*/, const Traits& /*main*/) { return std::size_t{0}; };

  /// Every parameter travels by value.
  void (*launch)(const Dispatch& dispatch);

  bool is_main = false;
};

/// Each part of a workspace starts at a multiple of 16 bytes.
inline std::size_t workspace_aligned(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

/// Rows that straddle cache lines are slower, so a part that minds has this much room to spare.
inline constexpr std::size_t cache_line_bytes = 128;

inline char* next_cache_line(char* address) {
  return address + -reinterpret_cast<std::uintptr_t>(address) % cache_line_bytes;
}

/// The room for a counter from which CTAs draw their tiles.
inline constexpr std::size_t tile_counter_bytes = 16;

}  // namespace attnjit
