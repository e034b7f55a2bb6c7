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

/// Calls sum(stretch, steps) for each stretch of a part. There is one even if it has no steps.
template <class Traits, class Sum>
ATTNJIT_INLINE void for_each_stretch(int part, int left, Sum sum) {
  ATTNJIT_NO_UNROLL
  for (bool is_first = true; is_first || (Traits::splits_sums && left > 0); is_first = false) {
    const int steps = first_stretch_steps<Traits>(left);
    left -= steps;
    sum(Stretch{part, is_first}, steps);
  }
}

template <class Traits>
class PartialDkv {
 public:
  ATTNJIT_INLINE PartialDkv(const BackwardParams& params, const KeyTile& tile, Stretch stretch)
      : params_(params), tile_(tile), stretch_(stretch) {}

  // The rows of both layouts are keys.
  ATTNJIT_INLINE void write_d_k(const auto& d_k) const {
    write<Traits::head_dim>(d_k, params_.split.d_k);
  }
  ATTNJIT_INLINE void write_d_v(const auto& d_v) const {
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
    const int head = tile_.kv_head - params_.round.first_kv_head;
    const int first = tile_.block * Traits::block_keys;
    ATTNJIT_UNROLL
    for (int r = 0; r < Layout::rows; ++r) {
      const int key = Layout::first_row() + Layout::row(r);
      if (key >= tile_.sequence.kv_len - first) continue;
      auto* row = partials.row<float>(batch, origin.row + first + key, head);
      if (stretch_.is_first) {
        write_row<Columns, false>(sums, r, row + Layout::first_column());
      } else {
        write_row<Columns, true>(sums, r, row + Layout::first_column());
      }
    }
  }

  template <int Columns, bool Adds, class Layout>
  ATTNJIT_INLINE static void write_row(const Fragment<Layout>& sums, int r, float* own) {
    ATTNJIT_UNROLL
    for (int j = 0; j < Layout::slots; j += 2) {
      if (Layout::first_column() + Layout::column(j) >= Columns) continue;
      const Floats<2> pair{{sums(r, j), sums(r, j + 1)}};
      if constexpr (Adds) {
        atomic_add<2>(own + Layout::column(j), pair.at);
      } else {
        *reinterpret_cast<Floats<2>*>(own + Layout::column(j)) = pair;
      }
    }
  }

  const BackwardParams& params_;
  const KeyTile& tile_;
  Stretch stretch_;
};

}  // namespace attnjit::device
