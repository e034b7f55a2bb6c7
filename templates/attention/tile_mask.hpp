// Applies all of a call's masks to the scores of a tile.
#pragma once

#include "attention/block_iterator.hpp"
#include "attention/element_mask.hpp"
#include "attention/mask.hpp"

namespace attnjit::device {

template <class Traits, FragmentLayout Layout>
class TileMask {
  static constexpr int rows = Layout::rows;
  static_assert(Layout::slots <= 32 || !(Traits::tree || Traits::sparse), "a bit for each slot");

 public:
  ATTNJIT_INLINE explicit TileMask(const ForwardParams& params) : params_(params) {}

  ATTNJIT_INLINE void enter(const Tile& tile) const {
    if constexpr (Traits::tree) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r)
        Tree<Traits>(params_, tile.sequence).check_position(query(tile, r));
    }
  }

  /// Applies the interval masks and the tree. The blocks of Mask::unmasked_blocks() need neither.
  ATTNJIT_INLINE void apply_edges(const Tile& tile, int block, Fragment<Layout>& s) const {
    const Mask<Traits> mask(params_.mask, tile.sequence);
    const Tree<Traits> tree(params_, tile.sequence);
    if (Traits::tree && tree.reaches(block)) return apply_tree(tile, block, s);
    if constexpr (Mask<Traits>::is_band && has_one_head<Layout> && rows > Layout::slots) {
      mask.apply_by_key(s, tile.first_query + Layout::first_row(), block);
    } else if constexpr (Traits::bidirectional_ranges && rows > 8 && rows <= 32 &&
                         Layout::slots <= 2) {
      apply_to_many_rows(tile, block, s);
    } else {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) mask.apply(s, r, stand_in(tile, r), block);
    }
  }

  /// Applies the block mask and the element masks.
  ATTNJIT_INLINE void apply_cells(const Tile& tile, Step step, Fragment<Layout>& s) const {
    if constexpr (Traits::scans_keys) {
      if ((uniform(tile.masked_blocks) >> step.block & 1) != 0) mask_keys(tile, step.block, s);
      return;
    }
    if (Traits::sparse ? step.cells == Step::full : !Traits::one_block) return;
    const BlockMaskParams& blocks = params_.block_mask;
    if (Traits::sparse && (step.cells & Step::hidden) != 0 && !blocks.derived) {
      keep_only<4>(s, step.block, [&](int r, int key) {
        return cells(tile, r)[CellRow::column_of(blocks, key)] != Cell::hidden;
      });
    }
    if constexpr (Traits::packed_mask) apply_packed(tile, step.block, s);
    apply_elements(tile, step.block, s);
  }

 protected:
  /// Applies the masks that are tested score by score.
  ATTNJIT_INLINE void apply_elements(const Tile& tile, int block, Fragment<Layout>& s) const {
    if constexpr (Traits::bool_mask && !Traits::bit_mask && !Traits::mask_mod) {
      const TensorRef& booleans = params_.elements.booleans;
      if (booleans.row_stride == 0 && booleans.head_stride == 0) return mask_keys(tile, block, s);
    }
    if constexpr (has_element_mask<Traits>) {
      keep_only<Traits::mask_loads>(s, block, [&](int r, int key) {
        return ElementMask<Traits>(params_, tile.sequence, query(tile, r), head(tile, r))
            .keeps(key);
      });
    }
  }

  ATTNJIT_INLINE int query(const Tile& tile, int r) const {
    return lane_row<Layout>(params_, tile, r).query();
  }
  ATTNJIT_INLINE int head(const Tile& tile, int r) const {
    return lane_row<Layout>(params_, tile, r).head();
  }

  ATTNJIT_INLINE CellRow cells(const Tile& tile, int r) const {
    const BlockMaskParams& blocks = params_.block_mask;
    return CellRow::of<Traits>(blocks, tile.sequence, CellRow::row_of(blocks, query(tile, r)),
                               head(tile, r));
  }

  const ForwardParams& params_;

 private:
  /// The query that would have this row's position if there were no tree.
  ATTNJIT_INLINE int stand_in(const Tile& tile, int r) const {
    if (!Mask<Traits>(params_.mask, tile.sequence).by_position()) return query(tile, r);
    return Tree<Traits>(params_, tile.sequence).query_position(query(tile, r)) -
           tile.sequence.offset;
  }

  /// In a transposed S a lane has many queries, and no registers for all their reaches at once.
  ATTNJIT_INLINE void apply_to_many_rows(const Tile& tile, int block, Fragment<Layout>& s) const {
    const Mask<Traits> mask(params_.mask, tile.sequence);
    u32 kept[Layout::slots] = {};
    ATTNJIT_NO_UNROLL
    for (int r = 0; r < rows; ++r) {
      const VisibleKeys keys = mask.visible(query(tile, r));
      ATTNJIT_UNROLL
      for (int j = 0; j < Layout::slots; ++j)
        kept[j] |= u32{keys.meets({key_at(block, j), key_at(block, j) + 1})} << r;
    }
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      s.for_row(r, [&](float& score, int j) {
        if ((kept[j] >> r & 1) == 0) score = -infinity;
      });
    }
  }

  ATTNJIT_INLINE void apply_tree(const Tile& tile, int block, Fragment<Layout>& s) const {
    const Sequence& sequence = tile.sequence;
    const Mask<Traits> mask(params_.mask, sequence);
    const Tree<Traits> tree(params_, sequence);
    const bool causal = mask.by_position() && params_.mask.causal;
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const VisibleKeys keys = mask.visible(stand_in(tile, r));
      const int own = query(tile, r);
      u32 kept = 0;
      ATTNJIT_NO_UNROLL
      for (int j = 0; j < Layout::slots; ++j) {
        const int key = key_at(block, j);
        if (key >= sequence.kv_len) break;
        const int at = mask.by_position() ? tree.key_position(key) : key;
        const bool near = keys.band.contains(at) || keys.sinks.contains(at);
        const bool ahead = causal && key > own + sequence.offset;
        kept |= u32{((near && !ahead) || key < keys.prefix) && tree.keeps(own, key)} << j;
      }
      hide_unless(kept, s, r);
    }
  }

  /// A warp's keys are whole patches of 16 or 32, so a lane's keys in one patch share a word, at
  /// distances that are constants.
  ATTNJIT_INLINE void apply_packed(const Tile& tile, int block, Fragment<Layout>& s) const {
    constexpr int span = round_up(Layout::column(Layout::slots - 1) + 1, 16);
    constexpr int patch = span % 32 == 0 && Traits::block_keys % 32 == 0 ? 32 : 16;
    static_assert(Traits::block_keys % patch == 0);
    const u32 origin = block * Traits::block_keys + Layout::first_column();
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Row row = lane_row<Layout>(params_, tile, r);
      const PackedMask packed(params_.elements, tile.sequence.index,
                              has_one_head<Layout> ? tile.heads.begin : row.head());
      const int query = has_one_head<Layout>
                            ? tile.first_query + Layout::first_row() + Layout::row(r)
                            : row.query();
      u32 words[span / patch];
      ATTNJIT_UNROLL
      for (int i = 0; i < span / patch; ++i) words[i] = packed.bits_from(query, origin + i * patch);
      s.for_row(r, [&](float& score, int j) {
        const int column = Layout::column(j);
        if ((words[column / patch] & 1U << column % patch) == 0) score = -infinity;
      });
    }
  }

  /// For a mask of the keys alone, such as padding, whose answers all rows share.
  ATTNJIT_INLINE void mask_keys(const Tile& tile, int block, Fragment<Layout>& s) const {
    const ElementMask<Traits> mask(params_, tile.sequence, 0, 0);
    if constexpr (requires { requires is_same<Layout, typename Layout::Voter>; }) {
      // The lanes read a key each, where each would otherwise read a quarter of the block.
      u32 kept[ceil_div(Traits::block_keys, 32)];
      ATTNJIT_UNROLL
      for (int i = 0; i * 32 < Traits::block_keys; ++i)
        kept[i] = Layout::own_votes(
            [&](int key) { return mask.keeps(block * Traits::block_keys + i * 32 + key); });
      hide_slots(s, [&](int j) {
        return (kept[Layout::column(j) / 32] >> Layout::column(j) % 32 & 1) == 0;
      });
    } else {
      hide_slots(s, [&](int j) { return !mask.keeps(key_at(block, j)); });
    }
  }

  template <class IsHidden>
  ATTNJIT_INLINE static void hide_slots(Fragment<Layout>& s, IsHidden is_hidden) {
    ATTNJIT_UNROLL
    for (int j = 0; j < Layout::slots; ++j) {
      const bool hidden = is_hidden(j);
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) s(r, j) = hidden ? -infinity : s(r, j);
    }
  }

  /// Hides each score for which keeps(r, key) is false. Collecting the answers as bits lets the
  /// loop stay rolled, which spares registers and compile time. The loads of `Together` slots are
  /// in flight at once, and the rows share the loads of a key.
  template <int Together, class Keeps>
  ATTNJIT_INLINE static void keep_only(Fragment<Layout>& s, int block, Keeps keeps) {
    constexpr int together = min(Together, Layout::slots);
    static_assert(Layout::slots % together == 0);
    u32 kept[rows] = {};
    ATTNJIT_NO_UNROLL
    for (int first = 0; first < Layout::slots; first += together) {
      ATTNJIT_UNROLL
      for (int r = 0; r < rows; ++r) {
        u32 bits = 0;
        ATTNJIT_UNROLL
        for (int j = 0; j < together; ++j)
          bits |= u32{keeps(r, key_at(block, first) + Layout::column(j))} << j;
        kept[r] |= bits << first;
      }
    }
    ATTNJIT_UNROLL
    for (int r = 0; r < rows; ++r) hide_unless(kept[r], s, r);
  }

  ATTNJIT_INLINE static int key_at(int block, int slot) {
    return block * Traits::block_keys + Layout::first_column() + Layout::column(slot);
  }

  ATTNJIT_INLINE static void hide_unless(u32 kept, Fragment<Layout>& s, int r) {
    s.for_row(r, [&](float& score, int j) {
      if ((kept >> j & 1) == 0) score = -infinity;
    });
  }
};

}  // namespace attnjit::device
