// Where a kernel that splits its sums leaves dK and dV: in fp32, in the workspace.
#pragma once

#include "arch/gpu.hpp"
#include "attention/backward/key_schedule.hpp"
#include "attention/partials.hpp"
#include "core/fragment.hpp"

namespace attnjit::device {

/// Some of one part's steps, few enough for the tensor cores to sum.
struct Stretch {
  int part;
  bool is_first;
};

/// Of a part's `steps`, the first stretch takes those that leave whole stretches to follow.
template <class Traits>
ATTNJIT_INLINE int first_stretch_steps(int steps) {
  if constexpr (Traits::splits_sums) return (steps - 1) % Traits::max_sum_steps + 1;
  return steps;
}

template <class Traits>
class PartialDkv {
 public:
  ATTNJIT_INLINE PartialDkv(const BackwardParams& params, const KeyTile& tile, Stretch stretch)
      : params_(params), tile_(tile), stretch_(stretch) {}

  /// The rows of both layouts are keys.
  template <class DkLayout, class DvLayout>
  ATTNJIT_INLINE void write(const Fragment<DkLayout>& d_k, const Fragment<DvLayout>& d_v) const {
    write<Traits::head_dim>(d_k, params_.split.d_k);
    write<Traits::v_head_dim>(d_v, params_.split.d_v);
  }

 private:
  /// Only this thread ever writes its places, so the order of the additions is fixed. They are
  /// atomic only to spare the registers of a load.
  template <int Columns, class Layout>
  ATTNJIT_INLINE void write(const Fragment<Layout>& sums, const TensorRef& partials) const {
    static_assert(Layout::column(1) == 1, "slots go in neighbouring pairs");
    const Origin origin = tile_.sequence.kv;
    const int batch = stretch_.part * params_.d_k.batches + origin.batch;
    const int first = tile_.block * Traits::block_keys;
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const int key = Layout::first_row() + Layout::row(r);
      if (key >= tile_.sequence.kv_len - first) continue;
      auto* row = partials.row<float>(batch, origin.row + first + key, tile_.kv_head);
      const auto for_each_pair = [&](auto put) {
        ATTNJIT_UNROLL
        for (int j = 0; j < Layout::slots; j += 2) {
          if (Layout::first_column() + Layout::column(j) < Columns)
            put(row + Layout::first_column() + Layout::column(j),
                Floats<2>{{sums(r, j), sums(r, j + 1)}});
        }
      };
      if (stretch_.is_first) {
        for_each_pair([](float* to, Floats<2> pair) { *reinterpret_cast<Floats<2>*>(to) = pair; });
      } else {
        for_each_pair([](float* to, Floats<2> pair) {
          atomic_add(to, pair.at[0]);
          atomic_add(to + 1, pair.at[1]);
        });
      }
    }
  }

  const BackwardParams& params_;
  const KeyTile& tile_;
  Stretch stretch_;
};

}  // namespace attnjit::device
