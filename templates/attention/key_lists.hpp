// Sparse attention. Each query is a sequence of its own, whose keys are the places in its lists:
// first those of one cache, and from the next whole block on those of the second. A place that
// names no key is a hole.
#pragma once

#include "attention/sequence.hpp"

namespace attnjit::device {

template <class Traits>
class KeyLists {
 public:
  /// The batch index of a hole, whose row reads as zero.
  static constexpr int nowhere = -1;

  /// Gives a query's sequence the keys of one KV head's lists.
  ATTNJIT_INLINE static Sequence with_keys(const ForwardParams& params, Sequence sequence,
                                           int kv_head) {
    const auto count_keys = [&](const KeyListParams& list) {
      const int given = list.counts.data != nullptr
                            ? *list.counts.row<int>(sequence.index, 0, kv_head)
                            : list.width;
      if (given < 0 || given > list.width) report(params, Fault::length);
      return clamp(given, 0, list.width) * (Traits::key_blocks ? list.block_size.value : 1);
    };
    const KeyListsParams& lists = params.key_lists;
    const int first = count_keys(lists.of[0]);
    const int extra = Traits::extra_key_indices ? count_keys(lists.of[1]) : 0;
    sequence.kv = {kv_head, first};
    sequence.kv_len = extra > 0 ? extra_begin(first) + extra : first;
    sequence.offset =
        Traits::key_blocks && lists.last_keys != nullptr ? lists.last_keys[sequence.index] : -1;
    return sequence;
  }

  /// The sequence is one of with_keys().
  ATTNJIT_INLINE KeyLists(const ForwardParams& params, const Sequence& sequence)
      : params_(params),
        token_(sequence.index),
        kv_head_(sequence.kv.batch),
        first_keys_(sequence.kv.row),
        end_(sequence.kv_len),
        last_key_(sequence.offset) {}

  /// The pools that hold a key, and all of its block.
  ATTNJIT_INLINE const TensorRef& k(int key) const { return list(key).k; }
  ATTNJIT_INLINE const TensorRef& v(int key) const { return list(key).v; }
  ATTNJIT_INLINE const TensorRef& k_scales(int key) const { return list(key).k_scales; }
  ATTNJIT_INLINE const TensorRef& v_scales(int key) const { return list(key).v_scales; }

  ATTNJIT_INLINE bool has_entry(int key) const {
    return key < (is_extra(key) ? end_ : first_keys_);
  }

  ATTNJIT_INLINE const int* entry_address(int key) const {
    const int index = Traits::key_blocks ? list(key).block_size.quotient(place(key)) : place(key);
    return list(key).indices.template row<int>(token_, 0, kv_head_) + index;
  }

  ATTNJIT_INLINE int read_entry(int key, int /*keys*/ = 1) const {
    return has_entry(key) ? *entry_address(key) : nowhere;
  }

  /// The key's number in its pool, or `nowhere`.
  ATTNJIT_INLINE int slot(int key, int entry) const {
    const KeyListParams& own = list(key);
    if (static_cast<u32>(entry) >= static_cast<u32>(own.blocks)) return nowhere;
    if constexpr (!Traits::key_blocks) return entry;
    const int first = entry * own.block_size.value;
    const int found = first + own.block_size.remainder(place(key));
    const bool follows_last = !is_extra(key) && first <= last_key_ && last_key_ < found;
    return found >= own.slots || follows_last ? nowhere : found;
  }

  ATTNJIT_INLINE Origin locate(int key, int keys) const {
    return locate(key, keys, read_entry(key));
  }

  ATTNJIT_INLINE Origin locate(int key, int /*keys*/, int entry) const {
    const KeyListParams& own = list(key);
    if (entry >= own.blocks) report(params_, Fault::page);
    const int found = slot(key, entry);
    if (found == nowhere) return {nowhere, 0};
    return {own.page_size.quotient(found), own.page_size.remainder(found)};
  }

  /// Finds the block that starts at a key, if it has no hole and is one run of rows in a page of
  /// the first cache. `entry` may be that of any of its keys.
  ATTNJIT_INLINE Origin locate_run(int key, int entry) const {
    const Divisor& size = list(key).block_size;
    if (is_extra(key) || size.remainder(key) + Traits::block_keys > size.value) return {nowhere, 0};
    const Origin first = locate(key, 1, entry);
    const Origin last = locate(key + Traits::block_keys - 1, 1, entry);
    return first.batch == last.batch ? first : Origin{nowhere, 0};
  }

 private:
  ATTNJIT_INLINE static int extra_begin(int first_keys) {
    return round_up(first_keys, Traits::block_keys);
  }

  ATTNJIT_INLINE bool is_extra(int key) const {
    return Traits::extra_key_indices && key >= extra_begin(first_keys_);
  }

  ATTNJIT_INLINE const KeyListParams& list(int key) const {
    return is_extra(key) ? params_.key_lists.of[1] : params_.key_lists.of[0];
  }

  /// Counted within the key's own list.
  ATTNJIT_INLINE int place(int key) const {
    return is_extra(key) ? key - extra_begin(first_keys_) : key;
  }

  const ForwardParams& params_;
  int token_;
  int kv_head_;
  int first_keys_;
  int end_;
  int last_key_;
};

}  // namespace attnjit::device
