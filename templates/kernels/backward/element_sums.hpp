// Adds one term for each score to the elements of a tensor, with few atomics. The scores that share
// an element usually lie on a line: they have one query, one key, or one distance between the two.
// So each lane sums its part of a line, and then the lanes that share the line sum their parts.
// Terms are only ever joined where their elements are equal, so any kind of line gives the right
// sum.
#pragma once

#include "arch/gpu.hpp"
#include "core/fragment.hpp"

namespace attnjit::device {

enum class Line : u8 { of_query, of_key, diagonal };

ATTNJIT_INLINE constexpr int line_through(Line kind, int row, int column) {
  if (kind == Line::diagonal) return column - row;
  return kind == Line::of_query ? row : column;
}

/// A lane's slots, line by line.
template <FragmentLayout Layout, Line Kind>
struct LineOrder {
  struct Slot {
    int r, j, line;
  };
  static constexpr int size = Fragment<Layout>::size;
  Slot slots[size]{};

  ATTNJIT_INLINE constexpr LineOrder() {
    for (int i = 0; i < size; ++i) {
      const int r = i / Layout::slots;
      const int j = i % Layout::slots;
      const Slot slot{r, j, line_through(Kind, Layout::row(r), Layout::column(j))};
      int place = i;
      for (; place > 0 && slots[place - 1].line > slot.line; --place)
        slots[place] = slots[place - 1];
      slots[place] = slot;
    }
  }

  ATTNJIT_INLINE constexpr bool ends_line(int i) const {
    return i + 1 == size || slots[i + 1].line != slots[i].line;
  }
};

/// All lanes of a warp must make it, end its lines and finish it together.
template <FragmentLayout Layout, Line Kind>
class ElementSums {
  /// Enough for the lanes that share a line on NVIDIA's matrix units.
  static constexpr int line_lanes = Kind == Line::diagonal ? 4 : 8;

  /// Each atomic becomes a branch, across which the compiler overlaps no shuffles. So this many
  /// sums wait for each other.
  static constexpr int batch = 4;

  struct Sum {
    u32 element = ~0U;
    float value = 0;
  };

 public:
  ATTNJIT_INLINE explicit ElementSums(float* tensor) : tensor_(tensor) {
    const int line = line_through(Kind, Layout::first_row(), Layout::first_column());
    const bool shares = line == uniform(line);
    const int next = first_lane(shares && lane_index() > 0);
    stride_ = next < 0 ? warp_lanes : next;
    rank_ = lane_index() / stride_;
  }

  ATTNJIT_INLINE void add(u32 element, float term) {
    if (element != line_.element) {
      write(line_);
      line_ = {element, 0};
    }
    line_.value += term;
  }

  /// Neighbouring lines often share an element too, as in a bucket of distances.
  ATTNJIT_INLINE void end_line() {
    const bool goes_on = line_.element == run_.element;
    // They move up, since an index that varies would put them in local memory.
    ATTNJIT_UNROLL
    for (int i = batch - 1; i > 0; --i) waiting_[i] = waiting_[i - 1];
    if (lines_ > 0) waiting_[0] = joined<line_lanes>(goes_on ? Sum{} : run_, stride_, rank_);
    if (lines_++ % batch == 0) write_waiting();
    run_ = {line_.element, goes_on ? run_.value + line_.value : line_.value};
    line_ = {};
  }

  ATTNJIT_INLINE void finish() {
    const Sum last = joined<warp_lanes>(joined<line_lanes>(run_, stride_, rank_), 1, lane_index());
    write_waiting();
    write(last);
  }

 private:
  /// A tree over lanes that lie `stride` apart, among which this one has `rank`. Of two that hold
  /// the same element, the lower takes both values.
  template <int Lanes>
  ATTNJIT_INLINE static Sum joined(Sum sum, int stride, int rank) {
    ATTNJIT_UNROLL
    for (int step = 1; step < Lanes; step *= 2) {
      const bool gives = (rank & step) != 0;
      const int partner = lane_index() + (gives ? -step : step) * stride;
      const Sum other{shuffle(sum.element, partner), shuffle(sum.value, partner)};
      if (partner < warp_lanes && other.element == sum.element)
        sum.value = gives ? 0 : sum.value + other.value;
    }
    return sum;
  }

  ATTNJIT_INLINE void write(Sum sum) const {
    if (sum.value != 0) atomic_add(tensor_ + sum.element, sum.value);
  }

  ATTNJIT_INLINE void write_waiting() {
    ATTNJIT_UNROLL
    for (Sum& sum : waiting_) {
      write(sum);
      sum = {};
    }
  }

  float* tensor_;
  int stride_;  ///< How far apart the lanes of one line lie.
  int rank_;
  Sum line_;
  Sum run_;  ///< The lines before, as far as they have one element.
  Sum waiting_[batch];
  int lines_ = 0;
};

}  // namespace attnjit::device
