// What the source of a score_mod or mask_mod can use, beyond the compiler's own maths.
#pragma once

#include "abi/mods.hpp"
#include "arch/gpu.hpp"
#include "core/maths.hpp"

// Apart from attnjit::device, whose maths a call with one of these types would otherwise find.
namespace attnjit::mod {

using device::ModInput;

/// An index outside its axis reads the axis's last element, so no mod can leave its tensors.
template <class Element, int Rank>
class Tensor {
 public:
  ATTNJIT_INLINE explicit Tensor(const ModInput& input) : input_(input) {}

  template <class... Index>
    requires(sizeof...(Index) == Rank)
  ATTNJIT_INLINE auto operator()(Index... index) const {
    const device::u32 indices[]{static_cast<device::u32>(static_cast<int>(index))...};
    device::i64 offset = 0;
    ATTNJIT_UNROLL
    for (int axis = 0; axis < Rank; ++axis)
      offset += device::min<device::u32>(indices[axis], input_.last[axis]) * input_.strides[axis];
    const Element element = static_cast<const Element*>(input_.data)[offset];
    if constexpr (device::is_same<Element, device::fp16> ||
                  device::is_same<Element, device::bf16>) {
      return device::widen(element);
    } else {
      return element;
    }
  }

  ATTNJIT_INLINE int size(int axis) const {
    return input_.last[device::clamp(axis, 0, Rank - 1)] + 1;
  }

 private:
  const ModInput& input_;
};

/// The score that a score_mod is given. It acts as a float. Its scale is not yet applied, so that
/// dividing it by a number costs no instruction; exact division would cost more than a tanh.
class Score {
 public:
  ATTNJIT_INLINE explicit Score(float unscaled, float scale) : unscaled_(unscaled), scale_(scale) {}
  ATTNJIT_INLINE operator float() const { return unscaled_ * scale_; }  // NOLINT(*-explicit-*)

  ATTNJIT_INLINE Score& operator=(float x) { return *this = Score(x, 1); }
  ATTNJIT_INLINE Score& operator+=(float x) { return *this = float{*this} + x; }
  ATTNJIT_INLINE Score& operator-=(float x) { return *this = float{*this} - x; }
  ATTNJIT_INLINE Score& operator*=(float x) { return *this = float{*this} * x; }
  ATTNJIT_INLINE Score& operator/=(float x) { return *this = *this / x; }

  template <class Number>
  ATTNJIT_INLINE float operator/(Number x) const {
    return unscaled_ * (scale_ * device::reciprocal(x));
  }

 private:
  float unscaled_;
  float scale_;
};

/// The base of a mod's struct, whose names come before the compiler's.
template <bool Precise>
struct Maths {
  // NOLINTBEGIN(readability-identifier-naming): as in the standard headers, which a mod lacks
  using int32_t = int;
  using uint32_t = device::u32;
  using int64_t = device::i64;
  using uint64_t = device::u64;
  static constexpr float INFINITY = device::infinity;
  // NOLINTEND(readability-identifier-naming)

  ATTNJIT_INLINE static float tanh(float x) { return device::tanh<Precise>(x); }

  template <class A, class B>
  ATTNJIT_INLINE static auto min(A a, B b) -> decltype(a + b) {
    return b < a ? b : a;
  }
  template <class A, class B>
  ATTNJIT_INLINE static auto max(A a, B b) -> decltype(a + b) {
    return a < b ? b : a;
  }
};

}  // namespace attnjit::mod
