// The one interface to a kernel family: a main loop under templates/kernels, and the host's rules
// for it. Its functions are pure.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "families/shapes.hpp"
#include "families/step.hpp"

namespace attnjit {

struct Platform {
  Target target;  ///< What the kernels are compiled for.
  Target model;   ///< Whose limits and instructions hold. Only ATTNJIT_WARP_TARGET makes it differ.
};

/// A main kernel, and what `explain` says of its tiles.
struct Pick {
  Traits traits;
  std::string_view reason;
};

/// A member of the generated struct `Traits`.
struct Constant {
  std::string_view name;
  int value;
  bool is_flag = false;

  static Constant flag(std::string_view name, bool value) { return {name, value ? 1 : 0, true}; }

  std::string text() const { return is_flag ? fmt::to_string(value != 0) : fmt::to_string(value); }
};

/// What a family adds to a kernel's source, beside its constants.
struct FamilySource {
  std::string includes;
  std::string members;  ///< Types and instruction wrappers, inside `Traits`.
};

/// How a backward kernel sums dQ in the workspace, if it does.
struct DqAccumulator {
  int floats = 0;              ///< For each tile of queries.
  bool starts_cleared = true;  ///< Otherwise the first CTA to reach a tile overwrites it.
};

/// How many blocks of keys a backward kernel needs in order to fill a GPU of its target.
struct BackwardSlots {
  int ctas = 0;            ///< With none, the family never splits the sums of dK and dV.
  bool are_exact = false;  ///< Just so many run at once, so equal blocks go in whole waves.
};

/// The short calls that a backward kernel is made for.
struct Shortness {
  static constexpr int most_queries = 64;

  bool few_queries = false;  ///< Its tiles have at most that many. It serves longer sequences too.
  bool few_keys = false;     ///< It serves only keys that fit one block, under no block mask.
};

/// What bounds the workspace of split-KV on any GPU of a target.
struct SplitLimits {
  int sms = 0;
  int subtotal_floats = 0;  ///< For one subtotal of each batch-invariant CTA on an SM.
};

/// The defaults describe a family with one forward kernel for each spec: no split-KV and no tuning.
/// Only `obstacle` and `padded` may be given a spec that the family refuses.
class KernelFamily {
 public:
  virtual Family id() const = 0;
  std::string_view name() const { return family_names.of(id()); }

  // What it refuses. Nothing is formatted for what it takes.

  /// Whether the target should try it before the families that are registered after it.
  virtual bool is_made_for(Target target) const = 0;
  virtual std::optional<Error> obstacle(const Spec& spec, Target model) const = 0;
  virtual std::optional<Error> obstacle(const View& matrix) const = 0;

  /// The spec with the least head dims that its kernels could take in place of these.
  virtual Spec padded(const Spec& spec) const { return spec; }

  /// Whether it multiplies P and V in FP8. Otherwise an FP8 V saves it only memory.
  virtual bool multiplies_v_in_fp8(const Spec& /*spec*/) const { return false; }

  /// Whether it has kernels that take the spec's bias through shared memory.
  virtual bool stages_bias(const Spec& /*spec*/) const { return false; }

  // Its rules. A spec has few kernels, since they follow from it and the class of the shape alone.

  virtual ShapeClass classify(const Call& /*call*/) const { return ShapeClass::plain; }
  virtual Pick forward(const Spec& spec, Platform platform, ShapeClass shape,
                       bool values_in_keys) const = 0;
  virtual Pick backward(const Spec& spec, Platform platform) const = 0;

  /// A faster forward kernel for dense sequences of at most `keys`, one of `one_block_keys`.
  virtual std::optional<Pick> one_block_forward(const Spec& /*spec*/, Platform /*platform*/,
                                                int /*keys*/) const {
    return std::nullopt;
  }

  /// A backward kernel that is faster than the usual one on long sequences.
  virtual std::optional<Pick> long_backward(const Spec& /*spec*/, Platform /*platform*/) const {
    return std::nullopt;
  }

  /// One that is faster for such short calls.
  virtual std::optional<Pick> short_backward(const Spec& /*spec*/, Platform /*platform*/,
                                             Shortness /*shortness*/) const {
    return std::nullopt;
  }

  /// One that is faster but for short sequences, and cannot be deterministic.
  virtual std::optional<Pick> unordered_backward(const Spec& /*spec*/,
                                                 Platform /*platform*/) const {
    return std::nullopt;
  }

  /// One that stores dS, and is faster wherever that takes few enough rounds.
  virtual std::optional<Pick> storing_backward(const Spec& /*spec*/, Platform /*platform*/) const {
    return std::nullopt;
  }

  /// For a call with prefill in it: the class of its decodes, if they deserve a pass of their own.
  virtual std::optional<ShapeClass> separate_decodes(const Call& /*call*/) const {
    return std::nullopt;
  }

  /// Whether a call's only pass is faster without the kernel that would plan it.
  virtual bool skips_plan(const Call& /*call*/, const Pass& /*pass*/) const { return false; }

  // Tuning, which concerns the forward kernels.

  virtual bool is_tunable() const { return false; }

  /// Kernels that may beat the rule's. Each must be right for any call of the class.
  virtual std::vector<Traits> alternatives(const Traits& /*usual*/, Platform /*platform*/,
                                           ShapeClass /*shape*/) const {
    return {};
  }

  /// The family's part of a plan's name, such as "-q2-kv2-turns". It may never change its meaning.
  virtual std::string plan_suffix(const Traits& /*traits*/) const { return ""; }

  // A kernel's source.

  /// What tells main kernels apart whose specs and tiles are the same.
  virtual std::string_view name_suffix(const Traits& /*traits*/) const { return ""; }
  virtual std::vector<Constant> constants(const Traits& traits) const = 0;
  virtual FamilySource source(const Traits& /*traits*/) const { return {}; }

  // Its launches.

  /// The step of a main kernel among those of its helpers, in the order of their launches.
  virtual std::span<const StepType* const> steps(KernelKind main) const = 0;

  /// Whether its kernels read this call's q and q_rope where they lie. Otherwise a step joins them.
  virtual bool reads_q_rope(const Call& /*call*/) const { return false; }

  /// The most CTAs that a kernel of whole tiles should get, when all SMs are its own.
  virtual int max_ctas(const Call& call, const Traits& traits, int sms) const = 0;

  virtual SplitLimits split_limits(const Spec& /*spec*/, Target /*target*/) const { return {}; }

  virtual BackwardSlots backward_slots(Target /*target*/) const { return {}; }

  virtual DqAccumulator dq_accumulator(const Traits& /*backward*/) const { return {}; }

 protected:
  // Each family is one constant, which is never destroyed, since threads may outlive main().
  ~KernelFamily() = default;
};

const KernelFamily& family_of(Family id);

/// The kernel must belong to a family.
const KernelFamily& family_of(const Traits& traits);

/// The first of the registry that is made for the target.
const KernelFamily& family_for(Target target);

}  // namespace attnjit
