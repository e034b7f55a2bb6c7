#pragma once

#include "families/family.hpp"

namespace attnjit::hopper {

class HopperFamily final : public KernelFamily {
 public:
  // family.cpp
  Family id() const override { return Family::hopper; }
  bool is_made_for(Target target) const override { return target.is_hopper(); }
  std::optional<Error> obstacle(const Spec& spec, Target model) const override;
  std::optional<Error> obstacle(const View& matrix) const override;
  Spec padded(const Spec& spec) const override;
  bool multiplies_v_in_fp8(const Spec& spec) const override;
  bool stages_bias(const Spec& spec) const override;
  ShapeClass classify(const Call& call) const override;
  std::optional<ShapeClass> separate_decodes(const Call& call) const override;
  bool skips_plan(const Call& call, const Pass& pass) const override;

  // rules.cpp
  Pick forward(const Spec& given, Platform platform, ShapeClass shape,
               bool values_in_keys) const override;
  std::optional<Pick> one_block_forward(const Spec& spec, Platform platform,
                                        int keys) const override;

  // backward.cpp
  Pick backward(const Spec& spec, Platform platform) const override;
  std::optional<Pick> long_backward(const Spec& spec, Platform platform) const override;
  std::optional<Pick> short_backward(const Spec& spec, Platform platform,
                                     Shortness shortness) const override;
  std::optional<Pick> storing_backward(const Spec& spec, Platform platform) const override;
  BackwardSlots backward_slots(Target target) const override;
  DqAccumulator dq_accumulator(const Traits& backward) const override;

  // tuning.cpp
  bool is_tunable() const override { return true; }
  std::vector<Traits> alternatives(const Traits& usual, Platform platform,
                                   ShapeClass shape) const override;
  std::string plan_suffix(const Traits& traits) const override;

  // source.cpp
  std::string_view name_suffix(const Traits& traits) const override;
  std::vector<Constant> constants(const Traits& traits) const override;
  FamilySource source(const Traits& traits) const override;

  // steps.cpp
  std::span<const StepType* const> steps(KernelKind main) const override;
  bool reads_q_rope(const Call& call) const override;
  int max_ctas(const Call& call, const Traits& traits, int sms) const override;
  SplitLimits split_limits(const Spec& spec, Target target) const override;
};

}  // namespace attnjit::hopper
