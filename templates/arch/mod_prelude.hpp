// What the source of a score_mod or mask_mod can use, beyond the compiler's own maths.
#pragma once

#include "abi/mods.hpp"
#include "arch/gpu.hpp"
#include "core/maths.hpp"

// Apart from attnjit::device, whose maths a call with one of these types would otherwise find.
namespace attnjit::mod {

using device::ModInput;

/// What `name.derivative(i, j)` gives. It hands the kernel each term that is added to it.
template <class Note>
struct ElementDerivative {
  Note& note;
  int statement;
  device::u32 element;

  ATTNJIT_INLINE void operator+=(float slope) const { note(statement, element, slope); }
  ATTNJIT_INLINE void operator-=(float slope) const { note(statement, element, -slope); }
};

/// An index outside its axis reads the axis's last element, so no mod can leave its tensors.
template <class Element, int Rank>
class Tensor {
 public:
  ATTNJIT_INLINE explicit Tensor(const ModInput& input) : input_(input) {}

  template <class... Index>
    requires(sizeof...(Index) == Rank)
  ATTNJIT_INLINE auto operator()(Index... index) const {
    device::i64 offset = 0;
    for_each_axis([&](int axis, int at) { offset += at * input_.strides[axis]; }, index...);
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

  /// The generator puts the first two arguments in. The gradient is contiguous.
  template <class Note, class... Index>
    requires(sizeof...(Index) == Rank)
  ATTNJIT_INLINE ElementDerivative<Note> derivative(Note& note, int statement,
                                                    Index... index) const {
    device::u32 element = 0;
    for_each_axis([&](int axis, int at) { element = element * size(axis) + at; }, index...);
    return {note, statement, element};
  }

 private:
  template <class... Index>
  ATTNJIT_INLINE void for_each_axis(auto visit, Index... index) const {
    using Signed = device::Choose<((sizeof(Index) > 4) || ...), device::i64, int>;
    using Unsigned = device::Choose<sizeof(Signed) == 8, device::u64, device::u32>;
    const Unsigned indices[]{static_cast<Unsigned>(static_cast<Signed>(index))...};
    ATTNJIT_UNROLL
    for (int axis = 0; axis < Rank; ++axis)
      visit(axis, static_cast<int>(device::min<Unsigned>(indices[axis], input_.last[axis])));
  }

  const ModInput& input_;
};

/// Exact division would cost more than a tanh, so `score / x` is generated as
/// `score * Dividend{} / x`, which multiplies a float by a reciprocal. It parses as the division
/// did, and leaves `score` a plain float.
struct Dividend {
  /// Holds all of the product to the left, which a cast may have made an integer.
  template <class Number>
  struct Of {
    Number&& value;

    ATTNJIT_INLINE auto operator/(auto divisor) const {
      if constexpr (device::is_same<decltype(+value), float>) {
        return value * device::reciprocal(divisor);
      } else {
        return value / divisor;
      }
    }
    ATTNJIT_INLINE Number&& operator/=(auto divisor) const { return value = *this / divisor; }
  };
};

template <class Number>
ATTNJIT_INLINE Dividend::Of<Number> operator*(Number&& value, Dividend /*mark*/) {
  return {static_cast<Number&&>(value)};
}

/// float, unless one of them is a double.
template <class... Numbers>
using Real = device::Choose<(device::is_same<Numbers, double> || ...), double, float>;

/// Has a function of floats take integers too, and mixed types. NVRTC would find such a call
/// ambiguous, and HIPRTC would work in double.
#define ATTNJIT_OF_ANY_NUMBERS(name)              \
  template <class... Numbers>                     \
  ATTNJIT_INLINE static auto name(Numbers... x) { \
    using Common = Real<Numbers...>;              \
    return ::name(static_cast<Common>(x)...);     \
  }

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
  ATTNJIT_INLINE static float pow(float x, int power) { return ::pow(x, power); }
  ATTNJIT_OF_ANY_NUMBERS(acos)
  ATTNJIT_OF_ANY_NUMBERS(acosh)
  ATTNJIT_OF_ANY_NUMBERS(asin)
  ATTNJIT_OF_ANY_NUMBERS(asinh)
  ATTNJIT_OF_ANY_NUMBERS(atan)
  ATTNJIT_OF_ANY_NUMBERS(atan2)
  ATTNJIT_OF_ANY_NUMBERS(atanh)
  ATTNJIT_OF_ANY_NUMBERS(cbrt)
  ATTNJIT_OF_ANY_NUMBERS(ceil)
  ATTNJIT_OF_ANY_NUMBERS(copysign)
  ATTNJIT_OF_ANY_NUMBERS(cos)
  ATTNJIT_OF_ANY_NUMBERS(cosh)
  ATTNJIT_OF_ANY_NUMBERS(erf)
  ATTNJIT_OF_ANY_NUMBERS(erfc)
  ATTNJIT_OF_ANY_NUMBERS(exp)
  ATTNJIT_OF_ANY_NUMBERS(exp2)
  ATTNJIT_OF_ANY_NUMBERS(expm1)
  ATTNJIT_OF_ANY_NUMBERS(fabs)
  ATTNJIT_OF_ANY_NUMBERS(fdim)
  ATTNJIT_OF_ANY_NUMBERS(floor)
  ATTNJIT_OF_ANY_NUMBERS(fma)
  ATTNJIT_OF_ANY_NUMBERS(fmax)
  ATTNJIT_OF_ANY_NUMBERS(fmin)
  ATTNJIT_OF_ANY_NUMBERS(fmod)
  ATTNJIT_OF_ANY_NUMBERS(hypot)
  ATTNJIT_OF_ANY_NUMBERS(isfinite)
  ATTNJIT_OF_ANY_NUMBERS(isinf)
  ATTNJIT_OF_ANY_NUMBERS(isnan)
  ATTNJIT_OF_ANY_NUMBERS(lgamma)
  ATTNJIT_OF_ANY_NUMBERS(log)
  ATTNJIT_OF_ANY_NUMBERS(log10)
  ATTNJIT_OF_ANY_NUMBERS(log1p)
  ATTNJIT_OF_ANY_NUMBERS(log2)
  ATTNJIT_OF_ANY_NUMBERS(nearbyint)
  ATTNJIT_OF_ANY_NUMBERS(pow)
  ATTNJIT_OF_ANY_NUMBERS(remainder)
  ATTNJIT_OF_ANY_NUMBERS(rint)
  ATTNJIT_OF_ANY_NUMBERS(round)
  ATTNJIT_OF_ANY_NUMBERS(rsqrt)
  ATTNJIT_OF_ANY_NUMBERS(signbit)
  ATTNJIT_OF_ANY_NUMBERS(sin)
  ATTNJIT_OF_ANY_NUMBERS(sinh)
  ATTNJIT_OF_ANY_NUMBERS(sqrt)
  ATTNJIT_OF_ANY_NUMBERS(tan)
  ATTNJIT_OF_ANY_NUMBERS(tgamma)
  ATTNJIT_OF_ANY_NUMBERS(trunc)

  ATTNJIT_INLINE static float quick_exp(float x) {
    return Precise ? exp(x) : device::exp2(x * device::log2_e);
  }
  ATTNJIT_INLINE static float quick_log(float x) {
    return Precise ? log(x) : device::log2(x) * device::ln_2;
  }
  ATTNJIT_INLINE static float quick_divide(float x, float y) {
    return Precise ? x / y : x * device::reciprocal(y);
  }

  /// The polynomial is a fit to log2(erfc(x)), which leaves erf within 1e-6.
  ATTNJIT_INLINE static float quick_erf(float x) {
    if constexpr (Precise) return erf(x);
    const float size = device::abs(x);
    float sum = device::fma(size, -0.00294415864F, 0.0295900451F);
    sum = device::fma(size, sum, -0.148665632F);
    sum = device::fma(size, sum, -0.918509363F);
    sum = device::fma(size, sum, -1.62788901F);
    return copysign(1 - device::exp2(size * sum), x);
  }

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
