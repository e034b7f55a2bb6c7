// Where a sequence's keys and values lie: in rows of a tensor, or in pages of a pool.
#pragma once

#include "attention/mask.hpp"

namespace attnjit::device {

template <class Traits>
class KvSource {
 public:
  /// Outside every tensor. What lies there reads as zero.
  static constexpr int nowhere = -1;

  ATTNJIT_INLINE KvSource(const ForwardParams& params, const Sequence& sequence)
      : params_(params),
        origin_(sequence.kv),
        live_(Mask<Traits>(params.mask, sequence).visible_to_any(0, max(sequence.q_len - 1, 0))) {}

  /// Of the first of `keys` keys that share a page. A page that no query of the sequence sees may
  /// have been freed, so neither it nor its entry in the table is read.
  ATTNJIT_INLINE Origin locate(int key, int keys) const { return check(look_up(key, keys)); }

  /// The two halves of locate(), for a loader that has other things to do while the table is read.
  struct Entry {
    Origin place;
    bool live;
  };

  ATTNJIT_INLINE Entry look_up(int key, int keys) const {
    if constexpr (Traits::paged) {
      const auto meets = [&](Interval seen) {
        return max(key, seen.begin) < min(key + keys, seen.end);
      };
      if (!meets(live_.band) && !meets(live_.sinks) && key >= live_.prefix)
        return {{nowhere, 0}, false};
      const PageParams& pages = params_.pages;
      return {{pages.table[origin_.row + key / pages.size], key % pages.size}, true};
    } else {
      return {{origin_.batch, origin_.row + key}, true};
    }
  }

  ATTNJIT_INLINE Origin check(Entry entry) const {
    if (Traits::paged && entry.live &&
        !Interval{0, params_.pages.count}.contains(entry.place.batch)) {
      report(params_, Fault::page);
      return {nowhere, 0};
    }
    return entry.place;
  }

 private:
  const ForwardParams& params_;
  Origin origin_;
  VisibleKeys live_;
};

}  // namespace attnjit::device
