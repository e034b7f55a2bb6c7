// The masks that decide each score on its own: bits, booleans, a mask_mod and packed words.
#pragma once

#include "attention/tree.hpp"

namespace attnjit::device {

template <class Traits>
ATTNJIT_INLINE ModRow mod_row(const ForwardParams& params, const Sequence& sequence, int query,
                              int head) {
  const int position = Tree<Traits>(params, sequence).query_position(query);
  return {sequence.index, head, query, position, sequence.q_len, sequence.kv_len};
}

/// One head's part of a packed mask. Indices are clamped to its tensor.
class PackedMask {
 public:
  ATTNJIT_INLINE PackedMask(const ElementMaskParams& given, int batch, int head)
      : given_(given), first_(reinterpret_cast<const u8*>(given.packed.row<u32>(batch, 0, head))) {}

  /// Bit i is that of `key + i`, up to the end of the key's word.
  ATTNJIT_INLINE u32 bits_from(u32 query, u32 key) const {
    const u8* word = first_ + offset(key / 32, given_.last_packed_word, given_.packed_word_bytes) +
                     offset(query, given_.last_packed_query, given_.packed_query_bytes);
    return *reinterpret_cast<const u32*>(word) >> key % 32;
  }

 private:
  ATTNJIT_INLINE static i64 offset(u32 index, u32 last, int stride) {
    return i64{static_cast<int>(min(index, last))} * stride;
  }

  const ElementMaskParams& given_;
  const u8* first_;
};

/// Whether there is a mask that is tested score by score.
template <class Traits>
inline constexpr bool has_element_mask = Traits::bit_mask || Traits::bool_mask || Traits::mask_mod;

/// The other element masks of one row of S. Indices are clamped to the masks' tensors, and
/// Sequences reports a length that those do not cover.
template <class Traits>
class ElementMask {
 public:
  ATTNJIT_INLINE ElementMask(const ForwardParams& params, const Sequence& sequence, int query,
                             int head)
      : params_(params), given_(params.elements) {
    if constexpr (Traits::bit_mask) find_bits(sequence, query);
    if constexpr (Traits::bool_mask) {
      booleans_ =
          given_.booleans.row<u8>(sequence.index, min(query, given_.boolean_queries - 1), head);
    }
    if constexpr (Traits::mask_mod) row_ = mod_row<Traits>(params, sequence, query, head);
  }

  ATTNJIT_INLINE bool keeps(int key) const {
    // No test cuts another short, so that the loads of many keys are in flight together.
    bool kept = true;
    if constexpr (Traits::bit_mask) {
      const u32 bit = first_bit_ + key;
      kept &=
          (given_.bits[min<u32>(first_byte_ + bit / 8, max(given_.bit_bytes - 1, 0))] >> bit % 8 &
           1) != 0;
    }
    if constexpr (Traits::bool_mask)
      kept &= booleans_[min(key, given_.boolean_keys - 1) * given_.booleans.column_stride] != 0;
    if constexpr (Traits::mask_mod) kept &= Traits::MaskMod::keeps(row_, key, params_.mod_inputs);
    return kept;
  }

 private:
  ATTNJIT_INLINE void find_bits(const Sequence& sequence, int query) {
    const i64 segment = given_.bit_starts != nullptr
                            ? given_.bit_starts[sequence.index]
                            : (i64{sequence.q_len} * sequence.kv_len + 7) / 8 * sequence.index;
    const u64 bit = 8 * segment + i64{query} * sequence.kv_len;
    first_byte_ = static_cast<u32>(bit / 8);
    first_bit_ = bit % 8;
  }

  const ForwardParams& params_;
  const ElementMaskParams& given_;
  u32 first_byte_ = 0;
  u32 first_bit_ = 0;
  const u8* booleans_ = nullptr;
  ModRow row_{};
};

/// Whether the element masks hide the same keys from every query, as a mask of padding does.
template <class Traits>
ATTNJIT_INLINE bool masks_only_keys(const ForwardParams& params) {
  if (Traits::bit_mask || Traits::mask_mod || Traits::packed_mask) return false;
  return params.elements.boolean_queries == 1 || params.elements.booleans.row_stride == 0;
}

/// Whether all element masks, a packed one too, show a query this key.
template <class Traits>
ATTNJIT_INLINE bool elements_keep(const ForwardParams& params, const Sequence& sequence, int query,
                                  int head, int key) {
  bool kept = ElementMask<Traits>(params, sequence, query, head).keeps(key);
  if constexpr (Traits::packed_mask)
    kept &= (PackedMask(params.elements, sequence.index, head).bits_from(query, key) & 1) != 0;
  return kept;
}

}  // namespace attnjit::device
