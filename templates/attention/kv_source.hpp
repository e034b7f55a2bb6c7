// Where a sequence's keys and values lie: in rows of a tensor, in pages of a pool, or wherever its
// key lists say.
#pragma once

#include "attention/key_lists.hpp"
#include "attention/mask.hpp"

namespace attnjit::device {

/// Whether it takes a load to find a key.
template <class Traits>
inline constexpr bool looks_up_keys = Traits::paged || Traits::key_indices;

template <class Traits>
class KvSource {
 public:
  /// A batch index outside every tensor. What lies there reads as zero.
  static constexpr int nowhere = -1;

  ATTNJIT_INLINE KvSource(const ForwardParams& params, const Sequence& sequence)
      : params_(params),
        origin_(sequence.kv),
        live_(Mask<Traits>(params.mask, sequence).visible_to_any(0, max(sequence.q_len - 1, 0))) {}

  /// The tensors that hold a key, and all of its block.
  ATTNJIT_INLINE const TensorRef& k(int /*key*/) const { return params_.k; }
  ATTNJIT_INLINE const TensorRef& v(int /*key*/) const { return params_.v; }
  ATTNJIT_INLINE const TensorRef& k_scales(int /*key*/) const { return params_.scales.k; }
  ATTNJIT_INLINE const TensorRef& v_scales(int /*key*/) const { return params_.scales.v; }

  /// Loads the table's entry for `keys` keys that share a page. A page that no query of the
  /// sequence sees may have been freed, so its entry is not read.
  ATTNJIT_INLINE int read_entry(int key, int keys) const {
    if (!Traits::paged || !live_.meets({key, key + keys})) return nowhere;
    return params_.pages.table[origin_.row + params_.pages.size.quotient(key)];
  }

  /// Finds the first of those keys.
  ATTNJIT_INLINE Origin locate(int key, int keys) const {
    return locate(key, keys, read_entry(key, keys));
  }

  ATTNJIT_INLINE Origin locate(int key, int keys, int page) const {
    // Scales, and at times their rows, come by copies that know no end of a tensor.
    if ((Traits::paged || Traits::scaled_rows) && !live_.meets({key, key + keys}))
      return {nowhere, 0};
    if constexpr (!Traits::paged) return {origin_.batch, origin_.row + key};
    const PageParams& pages = params_.pages;
    if (Interval{0, pages.count}.contains(page)) return {page, pages.size.remainder(key)};
    report(params_, Fault::page);
    return {nowhere, 0};
  }

 private:
  const ForwardParams& params_;
  Origin origin_;
  VisibleKeys live_;
};

template <class Traits>
  requires Traits::key_indices
class KvSource<Traits> : public KeyLists<Traits> {
 public:
  using KeyLists<Traits>::KeyLists;
};

}  // namespace attnjit::device
