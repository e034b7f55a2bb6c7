// Picks the main kernels of a call, and lists those of a spec. These functions are pure.
#pragma once

#include <memory>

#include "families/repacking.hpp"
#include "resolve/choice.hpp"
#include "support/inplace_vector.hpp"

namespace attnjit {

struct Resolution {
  /// The first takes every sequence that no other does, and is launched last. A batch that mixes
  /// prefill with many decodes may have a last one for those. If the first reads only the sequences
  /// that were widened, the second takes the others. A backward call has a second if its first
  /// has room for only so many keys. That one takes the longer sequences, after the first's last
  /// round.
  InplaceVector<Pass, 3> passes;
  std::string_view reason;        ///< Why the first has these tiles.
  std::optional<Error> obstacle;  ///< What kept the call from a faster family.
  /// If it is set, the passes are those of its call.
  std::shared_ptr<const Repacking> repacking;

  const Traits& traits() const { return passes[0].traits; }

  /// The pass that the leading steps prepare. Of two backward ones, only the second may need an
  /// accumulator of dQ.
  const Pass& prepared_pass() const {
    return passes[passes[0].rounds.leave_long_sequences() ? 1 : 0];
  }
};

/// These throw `unsupported` if the call cannot run as it asks to.
Resolution resolve(const Call& call, Target target, const Forced& forced = {});
Resolution resolve(const BackwardCall& call, Target target, const Forced& forced = {});

/// The forward kernel that the rule of the spec's fastest family gives, with no tuning.
Traits usual_kernel(const Spec& spec, Target target, ShapeClass shape, const Forced& forced = {});

/// Every main kernel that resolve() can pick for a spec, the fastest family's first. A backward
/// spec gives only backward kernels.
std::vector<Traits> list_main_kernels(const Spec& given, Target target, const Forced& forced = {});

}  // namespace attnjit
