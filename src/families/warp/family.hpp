#pragma once

#include "families/family.hpp"

namespace attnjit::warp {

/// The most CTAs of a split-KV kernel that run on one SM.
inline constexpr int max_resident_ctas = 3;

class WarpFamily final : public KernelFamily {
 public:
  // family.cpp
  Family id() const override { return Family::warp; }
  bool is_made_for(Target target) const override;
  std::optional<Error> obstacle(const Spec& spec, Target model) const override;
  std::optional<Error> obstacle(const View& matrix) const override;
  Spec padded(const Spec& spec) const override;
  ShapeClass classify(const Call& call) const override;
  std::optional<ShapeClass> separate_decodes(const Call& call) const override;
  std::span<const StepType* const> steps(KernelKind main) const override;
  int max_ctas(const Call& call, const Traits& traits, int sms) const override;
  SplitLimits split_limits(const Spec& spec, Target target) const override;

  // rules.cpp
  Pick forward(const Spec& given, Platform platform, ShapeClass shape,
               bool values_in_keys) const override;
  bool is_tunable() const override { return true; }
  std::vector<Traits> alternatives(const Traits& usual, Platform platform,
                                   ShapeClass shape) const override;

  // backward.cpp
  Pick backward(const Spec& spec, Platform platform) const override;
  std::optional<Pick> unordered_backward(const Spec& spec, Platform platform) const override;
  BackwardSlots backward_slots(Target target) const override;
  DqAccumulator dq_accumulator(const Traits& backward) const override;

  // source.cpp
  std::string plan_suffix(const Traits& traits) const override;
  std::string_view name_suffix(const Traits& traits) const override;
  std::vector<Constant> constants(const Traits& traits) const override;
  FamilySource source(const Traits& traits) const override;
};

/// The lengths up to which sequences have tiles of their own.
inline constexpr std::array short_lengths{16, 32, 64};

/// The kernel whose one tile and one block hold a whole sequence of up to `length` tokens, forward
/// or backward as the spec says. Not every spec and target have one.
std::optional<Traits> short_kernel(const Spec& spec, Platform platform, int length);

/// The forward kernel that reads K and V as they lie, for a spec whose head dims may need padding.
/// Q and O must have the padded ones. Unless it is batch-invariant, it has the tiles of decode.
Traits loose_kernel(const Spec& spec, Platform platform, bool invariant);

/// Throws `unsupported` unless the target can run the model's kernels for this spec.
void require_stand_in(const Spec& spec, Platform platform);

}  // namespace attnjit::warp
