// Masks S under a block mask, in the prefill loop. Whatever hides scores is brought into words,
// with a bit for each of 32 keys. The four lanes that share two rows each take a quarter of those
// rows' words, and swap bits. Hiding then takes one instruction for each score.
#pragma once

#include "attention/tile_mask.hpp"

namespace attnjit::device::hopper {

template <class Traits, FragmentLayout Layout>
class CellMask : public TileMask<Traits, Layout> {
  using Base = TileMask<Traits, Layout>;
  using Base::params_;
  static constexpr int row_words = Traits::block_keys / 32;
  static constexpr int own_words = ceil_div(Layout::rows * row_words, 4);
  static constexpr bool has_elements = has_element_mask<Traits> || Traits::packed_mask;
  /// Three warpgroups lack the registers to test scores beside S, but have the time to do it
  /// before.
  static constexpr bool tests_ahead = has_element_mask<Traits> && Traits::warpgroups > 2;

 public:
  using Base::Base;

  /// Starts to load the block's words, so that they arrive under its products.
  ATTNJIT_INLINE void fetch(const Tile& tile, Step step) {
    is_evaluated_ = false;
    ATTNJIT_UNROLL
    for (u32& word : words_) word = ~0U;
    if (!has_elements || step.cells == Step::full) return;
    if constexpr (Traits::reads_mask_bits) {
      if (params_.block_mask.bits != nullptr) is_evaluated_ = fetch_evaluated(tile, step.block);
    }
    if constexpr (Traits::packed_mask) {
      if (!is_evaluated_) fetch_packed(tile, step.block);
    }
    if constexpr (tests_ahead) {
      if (!is_evaluated_) test_elements(tile, step.block);
    }
  }

  ATTNJIT_INLINE void apply_cells(const Tile& tile, Step step, Fragment<Layout>& s) const {
    const bool meets_hidden = (step.cells & Step::hidden) != 0;
    if (has_elements ? step.cells == Step::full : !meets_hidden) return;
    const bool reads_cells = meets_hidden && !is_evaluated_ && !params_.block_mask.derived;
    if (Traits::packed_mask || tests_ahead || is_evaluated_ || reads_cells) {
      u32 kept[own_words];
      ATTNJIT_UNROLL
      for (int n = 0; n < own_words; ++n)
        kept[n] = words_[n] & (reads_cells ? shown_by_cells(tile, step.block, n) : ~0U);
      hide(kept, s);
    }
    if (!tests_ahead && !is_evaluated_) this->apply_elements(tile, step.block, s);
  }

 private:
  // The row and the first key of this lane's n-th word.
  ATTNJIT_INLINE static int row_of(int n) { return (4 * n + thread_index() % 4U) / row_words % 2; }
  ATTNJIT_INLINE static u32 first_key(int block) {
    return block * Traits::block_keys + thread_index() % 4U % row_words * 32;
  }

  ATTNJIT_INLINE void fetch_packed(const Tile& tile, int block) {
    ATTNJIT_UNROLL
    for (int n = 0; n < own_words; ++n) {
      const PackedMask packed(params_.elements, tile.sequence.index, this->head(tile, row_of(n)));
      words_[n] = packed.bits_from(this->query(tile, row_of(n)), first_key(block));
    }
  }

  ATTNJIT_INLINE void test_elements(const Tile& tile, int block) {
    constexpr int together = 8 / own_words;  // Keys whose loads are in flight at once.
    u32 kept[own_words] = {};
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < 32; first += together) {
      ATTNJIT_UNROLL
      for (int n = 0; n < own_words; ++n) {
        const ElementMask<Traits> mask(params_, tile.sequence, this->query(tile, row_of(n)),
                                       this->head(tile, row_of(n)));
        u32 bits = 0;
        ATTNJIT_UNROLL
        for (int i = 0; i < together; ++i)
          bits |= u32{mask.keeps(static_cast<int>(first_key(block)) + first + i)} << i;
        kept[n] |= bits << first;
      }
    }
    ATTNJIT_UNROLL
    for (int n = 0; n < own_words; ++n) words_[n] &= kept[n];
  }

  /// Returns false if some cell's bits found no room. The words that it did find still hold.
  ATTNJIT_INLINE bool fetch_evaluated(const Tile& tile, int block) {
    constexpr u32 size = EvaluatedCell::size;
    const BlockMaskParams& blocks = params_.block_mask;
    const u32 key = first_key(block);
    const int column = min<int>(min<u32>(key, tile.sequence.kv_len - 1) / size, blocks.columns - 1);
    bool lacks = false;
    ATTNJIT_UNROLL
    for (int n = 0; n < own_words; ++n) {
      const u32 query = this->query(tile, row_of(n));
      const int row = min<int>(query / size, blocks.rows - 1);
      const auto cell = CellRow::of<Traits>(blocks, tile.sequence, row, 0).evaluated(column);
      if (cell.kind == Cell::hidden) words_[n] = 0;
      if (cell.slot != 0) words_[n] = blocks.bits[cell.slot].words[query % size][key % size / 32];
      lacks |= cell.kind == Cell::partial && cell.slot == 0;
    }
    return !Layout::any(lacks);
  }

  ATTNJIT_INLINE u32 shown_by_cells(const Tile& tile, int block, int n) const {
    const BlockMaskParams& blocks = params_.block_mask;
    const CellRow cells = this->cells(tile, row_of(n));
    const int key = static_cast<int>(first_key(block));
    const int last = CellRow::column_of(blocks, key + 31);
    u32 shown = 0;
    ATTNJIT_NO_UNROLL
    for (int column = CellRow::column_of(blocks, key); column <= last; ++column) {
      const u32 onwards = ~0U << max(column * blocks.keys.value - key, 0);
      shown = cells[column] == Cell::hidden ? shown & ~onwards : shown | onwards;
    }
    return shown;
  }

  /// A lane's scores are one pair of bits in each byte of a word. So the lanes transpose the pairs
  /// within each byte, after which pair i is from the word of lane i.
  ATTNJIT_INLINE static u32 swap_pairs(u32 word) {
    ATTNJIT_UNROLL
    for (int lanes = 1; lanes <= 2; lanes *= 2) {
      const u32 low = lanes == 1 ? 0x33333333 : 0x0f0f0f0f;
      const u32 other = exchange(word, lanes);
      const u32 as_low = (word & low) | (other << 2 * lanes & ~low);
      const u32 as_high = (word & ~low) | (other >> 2 * lanes & low);
      word = (thread_index() & lanes) == 0 ? as_low : as_high;
    }
    return word;
  }

  ATTNJIT_INLINE static void hide(u32 (&kept)[own_words], Fragment<Layout>& s) {
    ATTNJIT_UNROLL
    for (u32& word : kept) word = swap_pairs(word);
    // In the order of the bits, which lets the assembler make predicates of a byte at once.
    ATTNJIT_UNROLL
    for (int bit = 0; bit < 32 * own_words; ++bit) {
      const int word = bit / 32 * 4 + bit % 8 / 2;
      const int slot = word % row_words * 8 + bit % 32 / 8 * 2 + bit % 2;
      if (word < Layout::rows * row_words && (kept[bit / 32] & 1U << bit % 32) == 0)
        s(word / row_words, slot) = -infinity;
    }
  }

  u32 words_[own_words];
  bool is_evaluated_;  ///< The words stand for all element masks and cells.
};

}  // namespace attnjit::device::hopper
