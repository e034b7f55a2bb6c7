#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <attnjit/attnjit.h>
#include <attnjit/types.hpp>

namespace attnjit {

/// A tensor whose extents and addresses are known not to overflow. Axes of one element, and those
/// beyond its rank, have stride 0.
struct View {
  static constexpr int max_rank = 4;
  /// Kernels index with 32 bits, and need room to add two indices.
  static constexpr std::int64_t max_extent = 1 << 30;

  std::string_view name;
  void* data = nullptr;
  DType dtype = DType::fp32;
  std::array<int, max_rank> shape{};
  std::array<std::int64_t, max_rank> strides{};
  std::int64_t first_byte = 0;  ///< [first_byte, end_byte) from `data` holds every element.
  std::int64_t end_byte = 0;
  std::array<std::uint8_t, max_rank> given_axes{0, 1, 2, 3};  ///< The caller's number for each.

  /// `axes` names the dimensions, for messages.
  static View checked(std::string_view name, const attnjit_tensor& tensor, int rank,
                      std::string_view axes);

  /// Axis i of the result is axis order[i] of this view.
  View permuted(const std::array<int, max_rank>& order) const;

  /// A name for messages, such as "q.shape[2]", with the axis as the caller numbers it.
  std::string field(std::string_view part, int axis) const;

  bool given() const { return !name.empty(); }
  bool empty() const { return end_byte == 0; }
  /// An axis of one element does not, and nor does an expanded one.
  bool varies_along(int axis) const { return shape[axis] > 1 && strides[axis] != 0; }
  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }
};

/// The tensors of a call that have any elements.
class ViewList {
 public:
  void add(const View& view) {
    if (!view.empty()) views_.at(size_++) = &view;
  }
  void add(std::initializer_list<const View*> views) {
    for (const View* view : views) add(*view);
  }

  std::span<const View* const> all() const { return {views_.data(), size_}; }

 private:
  std::array<const View*, 72> views_{};  // Enough for a merge of the most states.
  std::size_t size_ = 0;
};

bool is_same_tensor(const View& a, const View& b);

/// Whether each element of `part` lies where `whole` has the one with the same indices.
bool start_alike(const View& part, const View& whole);

/// Whether the last axis is contiguous, and each of its rows starts at a multiple of 16 bytes.
bool has_aligned_rows(const View& view);

/// False only where every element provably has its own address.
bool may_overlap_itself(const View& view);

/// False only where no byte is provably in both. Slices of one packed tensor are told apart.
bool may_overlap(const View& a, const View& b);

}  // namespace attnjit
