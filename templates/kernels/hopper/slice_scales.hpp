// The products of sliced-K decode over a cache that has scales. A token's scale multiplies its S or
// its P, which are far smaller than K and V. NVFP4 has a scale for every sixteen columns, so its
// codes are multiplied in registers, exactly, in fp16.
#pragma once

#include "kernels/hopper/slice_products.hpp"

namespace attnjit::device::hopper {

/// Multiplies each score or weight by the scale of its key, for the head of its row.
template <class Traits, class Scales, class Layout>
ATTNJIT_INLINE void scale_by_keys(Fragment<Layout>& s, const Scales& scales,
                                  const bool (&has_second_head)[Layout::rows]) {
  ATTNJIT_UNROLL
  for (int r = 0; r < Layout::rows; ++r) {
    const int head = Traits::tile_kv_heads == 2 && has_second_head[r] ? 1 : 0;
    s.for_row(r, [&](float& x, int j) {
      x *= __uint_as_float(scales.words[Layout::first_column() + Layout::column(j)][head]);
    });
  }
}

template <class Traits>
class TokenQkProduct : public SliceQkProduct<Traits> {
  using Base = SliceQkProduct<Traits>;

 public:
  using Base::Base;

  ATTNJIT_INLINE void start(Fragment<typename Base::Layout>& s) {
    Base::start(s);
    scale_by_keys<Traits>(s, this->storage_.k_scales.all[this->k_.stage()], this->has_second_head_);
  }
};

/// Weights times scales may have any size, and fp16 has little range. So each row of O has a unit,
/// which follows the largest such product as the row max follows the largest score.
template <class Traits>
class TokenPvProduct : public SlicePvProduct<Traits> {
  using Base = SlicePvProduct<Traits>;
  using Scores = SliceScoreLayout<Traits>;
  using Output = Fragment<SliceOutputLayout<Traits>>;
  static constexpr int rows = Scores::rows;
  static constexpr float least_unit = 0x1p-100F;

 public:
  using Base::Base;

  ATTNJIT_INLINE void enter(const ForwardParams& params, const Tile& tile) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      unit_[r] = least_unit;
      has_second_head_[r] = has_second_head<Traits>(params, tile, r);
    }
  }

  ATTNJIT_INLINE void rescale(Output& /*o*/, const float (&factors)[rows]) {
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) unit_[r] = max(unit_[r] * factors[r], least_unit);
  }

  ATTNJIT_INLINE void add(Fragment<Scores> p, Output& o) {
    this->v_.wait();
    scale_by_keys<Traits>(p, this->scales(), has_second_head_);
    float peak[rows] = {};
    bool must_raise = false;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      p.for_row(r, [&](float x, int) { peak[r] = max(peak[r], abs(x)); });
      must_raise |= outgrows(peak[r], r);
    }
    if (Scores::any(must_raise)) raise_units(peak, o);
    float gain[rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) gain[r] = reciprocal(unit_[r]);
    p.scale_rows(gain);
    Base::add(p, o);
  }

  ATTNJIT_INLINE void finish(Output& o) const { o.scale_rows(unit_); }

 private:
  ATTNJIT_INLINE bool outgrows(float product, int r) const { return product > unit_[r] * 0x1p15F; }

  ATTNJIT_INLINE void raise_units(const float (&peak)[rows], Output& o) {
    float factors[rows];
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const float row_peak = Scores::row_max(peak[r]);
      const float previous = unit_[r];
      if (outgrows(row_peak, r)) unit_[r] = row_peak * 0x1p-10F;
      factors[r] = unit_[r] == previous ? 1 : previous * reciprocal(unit_[r]);
    }
    o.scale_rows(factors);
  }

  float unit_[rows];
  bool has_second_head_[rows];
};

/// Eight e2m1 times a pair of scales, as spread_e2m1() orders them. Even the least such product is
/// a whole number of fp16's subnormal steps.
ATTNJIT_INLINE Words<4> scaled_e2m1(u32 eight, u32 scales) {
  Words<4> pairs = spread_e2m1(eight);
  ATTNJIT_UNROLL
  for (u32& pair : pairs.at) pair = multiply_pairs<fp16>(pair, scales);
  return pairs;
}

/// A patch has 64 columns, and so a word of scales for each key. A lane gets eight columns of each
/// half, and Q's columns are put in the order in which those come. Paired heads have a patch each.
template <class Traits>
class Fp4QkProduct : public SliceQkProduct<Traits> {
  using Base = SliceQkProduct<Traits>;

 public:
  using Base::Base;

  ATTNJIT_INLINE void prepare_q(float /*sign*/) {
    this->rewrite_q([](auto& q, int row) { spread_columns(q, row); });
  }

  ATTNJIT_INLINE float q_unit(int r) const { return Base::q_unit(r) * e2m1_unit; }

  ATTNJIT_INLINE void start(Fragment<typename Base::Layout>& s) {
    multiply(s, 0);
    if constexpr (Traits::tile_kv_heads == 2) {
      Fragment<typename Base::Layout> second;
      multiply(second, 1);
      this->keep_own_head(s.values, second.values);
    }
  }

 private:
  ATTNJIT_INLINE void multiply(Fragment<typename Base::Layout>& s, int head) {
    const auto& q = this->q_.front();
    const auto& k = this->k_.front();
    const u32 first_query = this->first_query();
    const u32 first_key = this->first_key();
    const auto* scales = this->storage_.k_scales.all[this->k_.stage()].words +
                         this->warp_ * slice_keys<Traits> + lane_index() / 4;
    const u32 own_scales = lane_index() % 4 < 2 ? 0x2200 : 0x3311;
    s.clear();
    ATTNJIT_UNROLL
    for (int chunk = 0; chunk < ceil_div(Traits::head_dim, 64); ++chunk) {
      const int patch = head + chunk;
      uint4 queries[4];
      ATTNJIT_UNROLL
      for (int step = 0; step < 4; ++step)
        queries[step] = load_matrices<false>(q.stepped(first_query, chunk, 0, step * 2));
      const auto add_keys = [&](int key, u32 left, u32 right) {
        const uint2 scale = widen_four<fp8_e4m3>(pick_bytes(scales[key][patch], 0, own_scales));
        ATTNJIT_UNROLL
        for (int step = 0; step < 4; step += 2) {
          const Words<4> pairs =
              step == 0 ? scaled_e2m1(left, scale.x) : scaled_e2m1(right, scale.y);
          mma_16x8<fp16>(s.values + key / 2, queries[step], {pairs.at[0], pairs.at[1]});
          mma_16x8<fp16>(s.values + key / 2, queries[step + 1], {pairs.at[2], pairs.at[3]});
        }
      };
      ATTNJIT_UNROLL
      for (int key = 0; key < slice_keys<Traits>; key += 16) {
        const uint4 m = load_matrices<false>(k.stepped(first_key, patch / 4, key, patch % 4 * 2));
        add_keys(key, m.x, m.y);
        add_keys(key + 8, m.z, m.w);
      }
    }
  }
};

/// Of every 32 columns of O, a lane gets eight neighbours, in the order 0 4 1 5 2 6 3 7.
template <class Traits>
class Fp4PvProduct : public SlicePvProduct<Traits> {
  using Base = SlicePvProduct<Traits>;
  using Scores = SliceScoreLayout<Traits>;
  using Output = Fragment<SliceOutputLayout<Traits>>;

 public:
  using Base::Base;

  /// Rows past the end have scales of 0, and no code is a NaN.
  ATTNJIT_INLINE void clear_v_from(int /*row*/) {}

  ATTNJIT_INLINE void add(const Fragment<Scores>& p, Output& o) {
    const u32 own_scales = lane_index() < 16 ? 0x6240 : 0x7351;
    const auto* scales = this->scales().words + Scores::first_column();
    this->for_each_patch(p, [&](int key, int patch, const uint4& weights, const uint4& m) {
      const auto of_two_keys = [&](int first) {
        return widen_four<fp8_e4m3>(
            pick_bytes(scales[first][patch], scales[first + 1][patch], own_scales));
      };
      const uint2 early = of_two_keys(key);
      const uint2 late = of_two_keys(key + 8);
      add_piece(o, 2 * patch, weights, scaled_e2m1(m.x, early.x), scaled_e2m1(m.y, late.x));
      add_piece(o, 2 * patch + 1, weights, scaled_e2m1(m.z, early.y), scaled_e2m1(m.w, late.y));
    });
  }

  ATTNJIT_INLINE void finish(Output& o) const { o.scale(e2m1_unit); }

 private:
  ATTNJIT_INLINE static void add_piece(Output& o, int piece, const uint4& weights,
                                       const Words<4>& early, const Words<4>& late) {
    if (32 * piece >= Traits::tile_kv_heads * Traits::v_head_dim) return;
    ATTNJIT_UNROLL
    for (int i = 0; i < 4; ++i)
      mma_16x8<fp16>(o.values + 16 * piece + 4 * i, weights, {early.at[i], late.at[i]});
  }
};

/// Picks a product by the format of the cache.
template <class Traits, class Plain, class Token, class Fp4>
using ByFormat =
    Choose<RowCodec<Traits>::has_nibbles, Fp4, Choose<Traits::scaled_rows, Token, Plain>>;

}  // namespace attnjit::device::hopper
