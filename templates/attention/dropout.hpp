// Which elements of P are dropped. That follows from the seed and an element's place alone, so all
// kernels agree, forward and backward. One Philox draw serves two queries by two keys: a word for
// each query, and half of it for each key.
#pragma once

#include "attention/tile.hpp"
#include "core/fragment.hpp"
#include "core/maths.hpp"
#include "core/philox.hpp"

namespace attnjit::device {

/// The key of Philox for one head of a sequence.
ATTNJIT_INLINE u32 dropout_stream(const ForwardParams& params, const Tile& tile, int head) {
  const u64 seed = *params.dropout.seed;
  const WordPair of_sequence =
      philox({static_cast<u32>(seed), static_cast<u32>(seed >> 32)}, tile.sequence.index);
  return philox(of_sequence, head).first;
}

/// Serves any layout. Each lane makes all the draws for its own elements, as it needs them.
template <class Traits, FragmentLayout Layout>
class LoneDraws {
 public:
  ATTNJIT_INLINE explicit LoneDraws(const ForwardParams& params) : params_(params) {}

  ATTNJIT_INLINE void enter(const Tile& tile) {
    if constexpr (Traits::dropout) {
      ATTNJIT_UNROLL
      for (int r = 0; r < Layout::rows; ++r)
        stream_[r] = dropout_stream(params_, tile, lane_row<Layout>(params_, tile, r).head());
    }
  }

  ATTNJIT_INLINE void enter_stream(u32 stream) {
    ATTNJIT_UNROLL
    for (u32& own : stream_) own = stream;
  }

  ATTNJIT_INLINE void draw(const Tile& /*tile*/, int /*block*/) {}

  /// Replaces each dropped element x with mark(x).
  template <class Mark>
  ATTNJIT_INLINE void apply(const Tile& tile, int block, Fragment<Layout>& p, Mark mark) const {
    if constexpr (Traits::dropout) {
      ATTNJIT_UNROLL
      for (int r = 0; r < Layout::rows; ++r) {
        const Index query = has_one_head<Layout>
                                ? Index(tile.first_query + Layout::first_row(), Layout::row(r))
                                : Index(lane_row<Layout>(params_, tile, r).query(), 0);
        p.for_row(r, [&](float& weight, int j) {
          const Index key(block * Traits::block_keys + Layout::first_column(), Layout::column(j));
          const WordPair draw = philox({query.pair, key.pair}, stream_[r]);
          const u32 word = query.odd ? draw.second : draw.first;
          if ((key.odd ? word >> 16 : word & 0xffff) < params_.dropout.threshold)
            weight = mark(weight);
        });
      }
    }
  }

 private:
  /// The index of a query or key, as a lane's first one plus a constant step. In no layout are both
  /// odd, and halving each by itself lets the compiler see which slots share a draw.
  struct Index {
    ATTNJIT_INLINE Index(u32 first, u32 step)
        : pair(first / 2 + step / 2), odd((first | step) % 2 == 1) {}

    u32 pair;
    bool odd;
  };

  const ForwardParams& params_;
  u32 stream_[Layout::rows];
};

/// Serves NVIDIA's matrix units, where a lane holds half of each of its draws and a partner the
/// other half. Each makes the draws for one of two lines, and they swap the results as bits. A line
/// is a row of the registers: a query, or in a transposed S a key.
template <class Traits, FragmentLayout Layout>
class SharedDraws {
  using Lines = Untransposed<Layout>;
  static constexpr bool transposed = !is_same<Lines, Layout>;

 public:
  ATTNJIT_INLINE explicit SharedDraws(const ForwardParams& params) : params_(params) {}

  ATTNJIT_INLINE void enter(const Tile& tile) {
    stream_ = dropout_stream(params_, tile, tile.heads.begin);
  }

  ATTNJIT_INLINE void enter_stream(u32 stream) { stream_ = stream; }

  /// It needs no S, so it can fill the wait for that.
  ATTNJIT_INLINE void draw(const Tile& tile, int block) {
    const int first_key = block * Traits::block_keys;
    if (!has_one_head<Layout> && params_.packing.heads > 1) return draw_packed(tile, first_key);
    const u32 first_line = (transposed ? first_key : tile.first_query) + Lines::first_row();
    const u32 first_slot = (transposed ? tile.first_query : first_key) + Lines::first_column();
    const bool odd = Lines::first_row() % 2 == 1;
    ATTNJIT_UNROLL
    for (int i = 0; i < Lines::rows; i += 2) {
      WordPair bits{};
      const u32 line = first_line + (odd ? Lines::row(i + 1) : Lines::row(i));
      ATTNJIT_UNROLL
      for (int j = Lines::slots - 2; j >= 0; j -= 2) add_draw(bits, stream_, line, first_slot, j);
      bits = {dropped_of(bits.first), dropped_of(bits.second)};
      if constexpr (transposed)
        bits = {(bits.first & 0xffff) | bits.second << 16,
                bits.first >> 16 | (bits.second & ~0xffffU)};
      const u32 received = Lines::swap_rows(odd ? bits.first : bits.second);
      keep(i, odd ? received : bits.first);
      keep(i + 1, odd ? bits.second : received);
    }
  }

  /// Replaces each dropped element x with mark(x). If it does so `Again` for the same draws, it
  /// tests them in other places of the word, or the assembler would keep every predicate until
  /// then.
  template <bool Again = false, class Mark>
  ATTNJIT_INLINE void apply(const Tile& /*tile*/, int /*block*/, Fragment<Layout>& p,
                            Mark mark) const {
    ATTNJIT_UNROLL
    for (int i = 0; i < Lines::rows; ++i) {
      // The GPU turns bits into predicates a byte at a time, if their tests stay together and in
      // order.
      u32 dropped = Again ? dropped_[i] << 16 | dropped_[i] >> 16 : dropped_[i];
#ifdef __CUDA_ARCH__
      asm volatile("" : "+r"(dropped));
#endif
      ATTNJIT_UNROLL
      for (int bit = 0; bit < 32; ++bit) {
        const int j = bit % 16 * 2 + (Again ? 1 - bit / 16 : bit / 16);
        if (j >= Lines::slots) continue;
        float& weight = p.values[Lines::index(i, j)];
        if ((dropped & 1U << bit) != 0) weight = mark(weight);
      }
    }
  }

 private:
  /// Under packed GQA the partner has another head, so each lane draws for itself.
  ATTNJIT_INLINE void draw_packed(const Tile& tile, int first_key) {
    ATTNJIT_UNROLL
    for (int r = 0; r < Lines::rows; ++r) {
      const Row row = lane_row<Lines>(params_, tile, r);
      const u32 stream = dropout_stream(params_, tile, row.head());
      WordPair bits{};
#pragma unroll 4
      for (int j = Lines::slots - 2; j >= 0; j -= 2)
        add_draw(bits, stream, row.query(), first_key + Lines::first_column(), j);
      keep(r, dropped_of(row.query() % 2 == 1 ? bits.second : bits.first));
    }
  }

  /// Shifts the draw for slots j and j + 1 in. Each word is a query's, and each half a key's.
  ATTNJIT_INLINE void add_draw(WordPair& bits, u32 stream, u32 line, u32 first_slot, int j) const {
    const u32 pair = first_slot / 2 + Lines::column(j) / 2;
    const WordPair draw =
        philox(transposed ? WordPair{pair, line / 2} : WordPair{line / 2, pair}, stream);
    bits = {2 * bits.first + compare(draw.first), 2 * bits.second + compare(draw.second)};
  }

  /// A rate may be rounded to 1, which 16 bits cannot express.
  ATTNJIT_INLINE void keep(int line, u32 bits) {
    dropped_[line] = params_.dropout.threshold > 0xffff ? ~0U : bits;
  }

  ATTNJIT_INLINE u32 limit() const { return min(params_.dropout.threshold, 0xffffU); }

  // compare() tells which halves of a word are below the limit. Once its results are shifted
  // together, dropped_of() gives a bit for each of those.
#if __CUDA_ARCH__ >= 900
  static constexpr u32 halves = 0x10001;

  /// Clamps each half, to the limit less 1 if it is below. The limit is taken off once for all.
  ATTNJIT_INLINE u32 compare(u32 word) const {
    asm("min.u16x2 %0, %0, %1;" : "+r"(word) : "r"(limit() * halves));
    asm("max.u16x2 %0, %0, %1;" : "+r"(word) : "r"((limit() > 0 ? limit() - 1 : 0) * halves));
    return word;
  }

  ATTNJIT_INLINE u32 dropped_of(u32 bits) const {
    return ((1U << Lines::slots / 2) - 1) * halves * limit() - bits;
  }
#else
  ATTNJIT_INLINE u32 compare(u32 word) const {
    return (word << 16 < limit() << 16 ? 1 : 0) | (word < limit() << 16 ? 1 << 16 : 0);
  }

  ATTNJIT_INLINE static u32 dropped_of(u32 bits) { return bits; }
#endif

  const ForwardParams& params_;
  u32 stream_;
  u32 dropped_[Lines::rows];  ///< The even slots of each line, and from bit 16 the odd ones.
};

template <class Traits, class Lines>
concept SharesDraws = Traits::dropout && Lines::slots <= 32 && requires { Lines::swap_rows(0U); };

/// Call enter() for each tile, or enter_stream() with the dropout_stream() of its one head. Then
/// call draw() and apply() for each block.
template <class Traits, FragmentLayout Layout>
using Dropout = Choose<SharesDraws<Traits, Untransposed<Layout>>, SharedDraws<Traits, Layout>,
                       LoneDraws<Traits, Layout>>;

}  // namespace attnjit::device
