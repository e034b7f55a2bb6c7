// A call whose kernels work on copies, in the workspace, of the tensors that they cannot take as
// they lie: rows that are misaligned or strided, head dims that need padding, or a Q in two parts.
// A call that quantises has its 8-bit copies there too, and a bias may have an aligned one.
#pragma once

#include "families/family.hpp"

namespace attnjit {

class Repacking {
 public:
  /// `padded` has the dtypes and head dims of the copies. `backward` is null in a forward call.
  /// With `leaves_keys`, K and V stay as they are.
  Repacking(const Call& call, const BackwardCall* backward, const KernelFamily& family,
            const Spec& padded, bool leaves_keys = false);

  /// The call that the kernels get. Its workspace is what the copies leave of the caller's. Until
  /// they are placed, their addresses only show that they are aligned and apart.
  const Call& call() const { return call_.forward; }
  const BackwardCall* backward() const { return call().spec.backward ? &call_ : nullptr; }

  /// The result points to `given`, and into this object.
  Job job(const Job& given) const { return {call(), backward(), given.all_sms, given.sms, &given}; }

  /// The copies take this much from the start of the workspace, with room to align the first.
  std::size_t bytes() const { return cache_line_bytes + bytes_; }

  /// Whether it would copy a cache or a pool that may hold far more than the batch reads.
  bool copies_large_cache() const;

  /// Adds a copy of the bias, whose rows are aligned.
  void align_bias();

  void place(char* workspace);

 private:
  static constexpr std::size_t view_count = 13;

  /// All that may lie in the workspace. The matrices come first.
  std::array<View*, view_count> views();

  /// Gives one of those its room.
  void reserve(const View& view);

  void add_descales();

  /// Takes the copies' room from the call's workspace, and gives them their stand-in addresses.
  void settle();

  BackwardCall call_;  ///< A forward call uses only `forward`.
  std::array<std::optional<std::size_t>, view_count> offsets_;  ///< Of those that have room.
  std::int64_t given_workspace_bytes_;                          ///< 0 if the caller gave none.
  std::size_t bytes_ = 0;
  std::int64_t kv_bytes_ = 0;
};

/// A forward call's copies with an aligned one of its bias, if the family would then stage the bias
/// and enough scores share it to repay that. `others` are those that the call has anyway, if any.
std::optional<Repacking> with_aligned_bias(const Call& call, const KernelFamily& family,
                                           const Repacking* others = nullptr);

}  // namespace attnjit
