// Picks the main kernel of a backward call, within the workspace that it may have.
#pragma once

#include "resolve/choice.hpp"

namespace attnjit {

struct BackwardPick {
  Pick pick;
  int sum_parts = 0;
  Rounds rounds{};                  // NOLINT(readability-redundant-member-init)
  std::optional<Error> obstacle{};  // NOLINT(readability-redundant-member-init)
  /// The kernel for the sequences above the rounds' `max_keys`. Its tiles have as many rows.
  std::optional<Traits> rest{};  // NOLINT(readability-redundant-member-init)
};

BackwardPick pick_backward(const Call& call, bool deterministic, const FamilyChoice& choice,
                           const Forced& forced);

/// For a batch of short sequences, the workspace that its kernels should keep within. Tiles pad
/// such sequences many times over, and so would an accumulator of dQ.
std::optional<std::size_t> backward_allowance(const Call& call);

/// The family's backward kernels that do not split their sums. One that is not the spec's fastest
/// is asked only for its usual one.
std::vector<Traits> list_whole_sums(const Spec& spec, const FamilyChoice& choice, bool is_fastest);

/// Enough for each of them that the call might take.
std::size_t max_backward_workspace(const Call& call, const FamilyChoice& choice, bool is_fastest);

}  // namespace attnjit
