// Chooses a call's family. Outside src/families, only this knows one family from another.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "families/family.hpp"
#include "spec/workload.hpp"

namespace attnjit {

/// The kernels that a tuning file names, by a workload's bucket and the class of the call.
using TunedTiles = std::map<std::pair<Workload, ShapeClass>, Traits>;

/// What overrules the resolver.
struct Forced {
  std::optional<Family> family;
  std::optional<Target> warp_target;  ///< Whose tiles and instructions the warp family takes.
  std::map<std::pair<Target, Spec>, TunedTiles> tuned;
  std::optional<std::size_t> round_bytes;  ///< dS is stored in this room, whether that pays or not.

  Forced() = default;
  Forced(Family only) : family(only) {}  // NOLINT(*-explicit-*)
};

struct FamilyChoice {
  const KernelFamily& family;
  Platform platform;
  std::optional<Error> obstacle;  ///< What kept it from a faster family.
};

/// The fastest family that a spec's calls can take, whether or not that is the forced one.
FamilyChoice choose_family(const Spec& spec, Target target, const Forced& forced);

/// `matrices` are the tensors that the kernel moves in whole rows. It takes them as they lie.
FamilyChoice choose_family(const Call& call, std::span<const View* const> matrices, Target target,
                           const Forced& forced);

/// On a target with a family of its own, the one for all GPUs, if that may take a backward spec.
std::optional<FamilyChoice> second_choice(const Spec& spec, Target target, const Forced& forced);

/// The spec whose kernels a fast family runs on padded copies. Where that is of no use, `spec`.
Spec padded_spec(const Spec& spec, Target target, const Forced& forced);

/// For a spec that quantises: that of its kernels. V keeps its 16 bits unless 8 make it faster.
Spec quantized_spec(const Spec& spec, Target target, const Forced& forced);

/// Each family that a spec's calls can take, the fastest first. Throws `unsupported` if the forced
/// one refuses the spec.
std::vector<FamilyChoice> list_families(const Spec& spec, Target target, const Forced& forced);

/// Many short sequences take small tiles of the family for all GPUs, also where the target has a
/// family of its own. Nothing if the call should have its usual kernel.
std::optional<Pick> pick_for_short_sequences(const Call& call, const FamilyChoice& choice,
                                             const Forced& forced);

/// The family's own forward kernel for keys that fit one block, if it has one and they do.
std::optional<Pick> pick_for_few_keys(const Call& call, const FamilyChoice& choice,
                                      ShapeClass shape);

/// All that a spec's calls may get from those two.
std::vector<Traits> list_short_kernels(const Spec& spec, const FamilyChoice& choice,
                                       const Forced& forced);

/// The kernel that reads K and V as they lie, for a forward call that can have no copies of them.
/// Only caches and pools have one, and the batch-invariant calls that no other fast kernel is bound
/// to take.
std::optional<Traits> loose_kernel(const Spec& spec, Target target, const Forced& forced,
                                   bool invariant);

/// A spec among whose kernels this one is listed. A loose kernel's own has the padded head dims.
Spec listing_spec(const Traits& traits);

/// Whether a batch-invariant forward call must have the kernel of aligned tensors, or else fail.
bool binds_to_fast_family(const Spec& spec, Target target, const Forced& forced);

/// The forward kernel that takes any call of the spec on any target, and is quick to compile.
Traits fallback_kernel(const Spec& spec, Target target);

}  // namespace attnjit
