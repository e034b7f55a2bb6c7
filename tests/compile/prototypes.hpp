#pragma once

#include <type_traits>

#include "harness/gpu.hpp"
#include "support/helpers.hpp"

namespace attnjit::test {

/// Whether a value of our type can stand for one of theirs. Opaque structs are void to us.
template <class Ours, class Theirs>
constexpr bool stands_for() {
  using OurTarget = std::remove_cv_t<std::remove_pointer_t<Ours>>;
  using TheirTarget = std::remove_cv_t<std::remove_pointer_t<Theirs>>;
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_same_v<Ours, void*>;  // A CUdeviceptr.
  } else if constexpr (!std::is_pointer_v<Ours>) {
    return sizeof(Ours) == sizeof(Theirs) &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
  } else if constexpr (std::is_void_v<OurTarget>) {
    return std::is_void_v<TheirTarget> || std::is_class_v<TheirTarget>;
  } else {
    return stands_for<OurTarget, TheirTarget>();
  }
}

template <class Ours>
struct StandIn {
  template <class Theirs>
    requires(stands_for<Ours, Theirs>())
  operator Theirs() const;  // NOLINT(*-explicit-*)
};

/// By a call, since some of their names have overloads.
template <class... Ours, class Call>
constexpr bool agree(vendor::Result (* /*ours*/)(Ours...), Call /*theirs*/) {
  if constexpr (std::is_invocable_v<Call, StandIn<Ours>...>)
    return stands_for<vendor::Result, std::invoke_result_t<Call, StandIn<Ours>...>>();
  return false;
}

}  // namespace attnjit::test

#define ATTNJIT_CHECK_FUNCTION(symbol, ...)                        \
  CHECK(test::agree(static_cast<Result (*)(__VA_ARGS__)>(nullptr), \
                    [](auto... each) -> decltype(::symbol(each...)) { return {}; }));
