// Copies rows of K or V that lie anywhere in a pool, by cp.async. TMA takes about as long for one
// row as for eight, so small pages and listed keys come this way. So do rows that scales have
// shifted off 16 bytes.
#pragma once

#include "abi/row_format.hpp"
#include "arch/nvidia/mma.hpp"
#include "arch/sm90/shared_tile.hpp"
#include "attention/kv_source.hpp"

namespace attnjit::device::hopper {

template <class Traits>
ATTNJIT_INLINE bool gathers_words(const ForwardParams& params) {
  return Traits::scaled_rows && !row_format<Traits>().is_mla() && !params.scales.aligned;
}

template <class Traits>
ATTNJIT_INLINE bool gathers(const ForwardParams& params) {
  return Traits::key_indices || gathers_words<Traits>(params) ||
         (Traits::paged && params.pages.keys_per_copy < 8);
}

/// Unlike TMA, cp.async writes as a thread does. So whoever has waited for gathered rows calls this
/// before wgmma reads them.
template <class Traits>
ATTNJIT_INLINE void fence_gathered_rows(const ForwardParams& params) {
  if (gathers<Traits>(params)) fence_async_proxy();
}

/// One warp's `Rows` rows of a block. A `Source` finds a key in two steps: read_entry() loads a
/// word from a table, and locate() makes an Origin of it. That table may be of pages, or of single
/// keys.
template <int Rows>
class RowGather {
  static constexpr int pass_rows = min(Rows, warp_lanes);
  static constexpr int passes = Rows / pass_rows;
  static_assert(Rows % pass_rows == 0 && Rows % 8 == 0);

 public:
  int entries[passes] = {};  ///< What the table has for this lane's rows.

  /// Only starts the loads, so it can be called a block ahead.
  template <class Source>
  ATTNJIT_INLINE void look_up(const Source& source, int first_key) {
    ATTNJIT_UNROLL
    for (int pass = 0; pass < passes; ++pass)
      entries[pass] = source.read_entry(first_key + own_row(pass), 1);
  }

  /// Starts the copies to the rows of `slot` from `first_row` on. Rows that lie nowhere, and the
  /// columns that pad a row, become zeros.
  template <int Bytes = 16, class Source, class Slot>
  ATTNJIT_INLINE void start(const Source& source, int first_key, const TensorRef& pool, int head,
                            Slot& slot, int first_row) const {
    ATTNJIT_UNROLL
    for (int pass = 0; pass < passes; ++pass) {
      const Origin origin = source.locate(first_key + own_row(pass), 1, entries[pass]);
      const auto* row = pool.row<typename Slot::Stored>(origin.batch, origin.row, head);
      slot.template gather<pass_rows, Bytes>(origin.batch == Source::nowhere ? nullptr : row,
                                             first_row + pass * pass_rows);
    }
  }

 private:
  ATTNJIT_INLINE static int own_row(int pass) {
    return pass * pass_rows + lane_index() % pass_rows;
  }
};

}  // namespace attnjit::device::hopper
